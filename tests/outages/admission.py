"""Admission policies and webhooks that get in tidepack's way. Each block starts once the API server enforces it."""

import socket
import uuid
from contextlib import contextmanager

from benchmarks import workloads
from tests.harness.api import ApiError
from tests.harness.judge import NODES
from tests.harness.process import wait_for

_VERSION = "admissionregistration.k8s.io/v1"
_PODS = "/api/v1/namespaces/default/pods"
MESSAGE = "the change freeze forbids this"


@contextmanager
def dead_url():
    """A loopback port that we hold and do not listen on, so that every connection to it is refused."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{held.getsockname()[1]}/"


@contextmanager
def _installed(api, objects, probe, refusal):
    def enforced():
        try:
            probe()
        except ApiError as error:
            return refusal in str(error)
        return False

    api.apply(objects)
    try:
        wait_for(enforced, 60, "the API server to enforce the admission rule", 0.2)
        yield
    finally:
        for found in objects:
            api.delete(api.path_of(found))


def _rule(operation, resource):
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}


def _object(kind, name, **body):
    return {"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, **body}


def _policy(rule, forbidden, labels=None):
    name = f"policy-{uuid.uuid4()}"
    spec = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": labels or {}}},
        "validations": [{"expression": f"!({forbidden})", "message": MESSAGE, "reason": "Forbidden"}],
    }
    return [
        _object("ValidatingAdmissionPolicy", name, spec=spec),
        _object("ValidatingAdmissionPolicyBinding", name, spec={"policyName": name, "validationActions": ["Deny"]}),
    ]


@contextmanager
def pod_creation_down(api, labels):
    """A webhook that cannot be reached, and so refuses every new pod with these labels."""
    with dead_url() as url:
        webhook = {
            "name": "injector.example.com",
            "clientConfig": {"url": url},
            "rules": [_rule("CREATE", "pods")],
            "objectSelector": {"matchLabels": labels},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        objects = [_object("MutatingWebhookConfiguration", f"webhook-{uuid.uuid4()}", webhooks=[webhook])]
        pod = workloads.pod("probe", labels=labels)
        with _installed(api, objects, lambda: api.send("POST", _PODS, pod, dryRun="All"), "failed calling webhook"):
            yield


def evictions_refused(api, prefix):
    """403 for the eviction of any pod whose name starts so."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"{prefix}-probe"}}
    return _installed(
        api,
        _policy(_rule("CREATE", "pods/eviction"), f"request.name.startsWith('{prefix}')"),
        lambda: api.send("POST", f"{_PODS}/{prefix}-probe/eviction", eviction, dryRun="All"),
        MESSAGE,
    )


def _nodes_refused(api, labels, forbidden, sample):
    """The rule covers creation too, so that the dry run of a sample Node can show that it is in force."""
    rule = _rule("UPDATE", "nodes")
    rule["operations"].append("CREATE")
    metadata = {"name": "probe", "labels": labels | sample.get("labels", {})}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": sample.get("taints", [])}}
    return _installed(
        api, _policy(rule, forbidden, labels), lambda: api.send("POST", NODES, node, dryRun="All"), MESSAGE
    )


def taint_refused(api, labels, key):
    """403 for putting this taint on a Node with these labels. A Node that has it already can still be changed."""
    has = "has({0}.spec.taints) && {0}.spec.taints.exists(taint, taint.key == '{1}')".format
    forbidden = f"{has('object', key)} && !(oldObject != null && {has('oldObject', key)})"
    return _nodes_refused(api, labels, forbidden, {"taints": [{"key": key, "effect": "NoSchedule"}]})


def registration_refused(api, labels):
    """403 for the patch that marks a Node with these labels as registered."""
    key = "karpenter.sh/registered"
    return _nodes_refused(api, labels, f"'{key}' in object.metadata.labels", {"labels": {key: "true"}})
