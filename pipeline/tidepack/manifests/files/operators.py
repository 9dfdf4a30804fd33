"""Recognises the custom objects for which an operator or a controller that we do not know makes pods."""

from typing import Any

from tidepack.manifests.common import Document

# These make pods even when their spec has none of the fields below.
_KINDS = {
    "monitoring.coreos.com": ("Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler"),
    "operator.victoriametrics.com": ("VMAgent", "VMAlert", "VMAlertmanager", "VMAuth", "VMCluster", "VMSingle"),
    "opentelemetry.io": ("OpenTelemetryCollector",),
    "grafana.integreatly.org": ("Grafana",),
    "jaegertracing.io": ("Jaeger",),
    "rabbitmq.com": ("RabbitmqCluster",),
    "kafka.strimzi.io": ("Kafka",),
    "kibana.k8s.elastic.co": ("Kibana",),
    "acid.zalan.do": ("postgresql",),
    "install.istio.io": ("IstioOperator",),
    "argoproj.io": ("Application", "ApplicationSet", "ArgoCD", "Rollout", "Workflow", "CronWorkflow"),
    "helm.toolkit.fluxcd.io": ("HelmRelease",),
    "helm.cattle.io": ("HelmChart",),
}
# These describe or check pods that something else makes, or use the same words for other things.
_NO_PODS = (
    *("kyverno.io", "gatekeeper.sh", "autoscaling.k8s.io", "cert-manager.io", "external-secrets.io", "bitnami.com"),
    *("monitoring.coreos.com", "opentelemetry.io", "karpenter.sh", "tidepack.dev", "longhorn.io"),
    *("KafkaTopic.kafka.strimzi.io", "WorkflowTemplate.argoproj.io", "AnalysisTemplate.argoproj.io"),
)
_COUNTS = ("replicas", "replicaCount", "instances", "members")
_POD_FIELDS = ("containers", "podTemplate", "podSpec", "nodeSets", "image", "imageName")
_MAX_DEPTH = 8


def makes_pods(kind: str, group: str, document: Document) -> bool:
    if kind in _KINDS.get(group, ()):
        return True
    if any(f".{kind}.{group}".endswith(f".{suffix}") for suffix in _NO_PODS):
        return False
    spec = document.get("spec")
    return isinstance(spec, dict) and ("template" in spec or _describes_pods(spec, _MAX_DEPTH))


def _describes_pods(value: Any, depth: int) -> bool:
    """Whether it states a number of replicas, a part of a pod, or a container's resources."""
    if not depth:
        return False
    if isinstance(value, list):
        return any(_describes_pods(item, depth - 1) for item in value)
    if not isinstance(value, dict):
        return False
    resources = value.get("resources")
    return (
        any(str(value.get(name)).isdecimal() for name in _COUNTS if isinstance(value.get(name), int | str))
        or any(name in value for name in _POD_FIELDS)
        or (isinstance(resources, dict) and ("requests" in resources or "limits" in resources))
        or any(_describes_pods(item, depth - 1) for item in value.values())
    )
