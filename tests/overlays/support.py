"""NodeOverlays as manifests."""

from benchmarks.workloads import requirement
from tests.planning.support import TYPE

THEIRS, FUSE = "karpenter.sh/v1alpha1", "example.com/fuse"


def overlay(name, *requirements, version="tidepack.dev/v1", **spec):
    """A requirement that is only a word is an instance type."""
    rules = [requirement(TYPE, rule) if isinstance(rule, str) else rule for rule in requirements]
    spec = {"requirements": rules, **spec}
    return {"apiVersion": version, "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec}


def conditions(found):
    listed = found.get("status", {}).get("conditions", ())
    return {condition["type"]: (condition["status"], condition["reason"]) for condition in listed}
