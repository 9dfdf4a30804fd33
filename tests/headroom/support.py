"""Manifests for buffers."""

from benchmarks import workloads

UPSTREAM, OURS = "autoscaling.x-k8s.io/v1beta1", "tidepack.dev/v1"


def buffer(name="spare", *, of="", template="", api_version=UPSTREAM, **spec):
    """`of` is a Deployment's name, or Kind/name."""
    if of:
        kind, _, target = of.rpartition("/")
        spec["scalableRef"] = {"apiGroup": "apps", "kind": kind or "Deployment", "name": target}
    if template:
        spec["podTemplateRef"] = {"name": template}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": api_version, "kind": "CapacityBuffer", "metadata": metadata, "spec": spec}


def pod_template(name, *args, **options):
    metadata, template = {"name": name, "namespace": "default"}, workloads.template(name, *args, **options)
    return {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}


def condition(found, name="Provisioning"):
    return next((own for own in found.get("status", {}).get("conditions", ()) if own["type"] == name), {})
