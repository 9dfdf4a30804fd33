"""`doctor`'s checks of what must run off tidepack's nodes."""

import pytest

from benchmarks.workloads import pod
from tests.simulation.support import cluster, node
from tidepack.adapters.kube.essentials import ADD_ONS, Essentials
from tidepack.model.requirements import matches
from tidepack.ports.errors import OutageError
from tidepack.simulation.autoscaler.client import InProcessClient
from tidepack.stages.settings import parse_selector


def essentials(labels, *nodes, **spec):
    pods = [pod(f"pod-{number}", labels=labels, nodeName=name, **spec) for number, name in enumerate(nodes)]
    made = cluster(node("ours", labels={"tidepack.dev/nodeclaim": "a"}), node("theirs"), pod("other"), *pods)

    def handle(method, path, body, query):
        """The simulated API server ignores label selectors."""
        reply, wanted = made.handle(method, path, body, query), parse_selector(query["labelSelector"])
        return reply | {"items": [item for item in reply["items"] if matches(wanted, item["metadata"]["labels"])]}

    return Essentials(InProcessClient(made.clock, handle))


@pytest.mark.parametrize("selector", ADD_ONS.values())
def test_an_add_on_needs_one_replica_elsewhere(selector):
    labels = dict([selector.split("=")])
    assert essentials(labels, "ours", "theirs").add_on(selector) == "1 of 2 pods off tidepack's nodes"
    assert "no pod has the label" in essentials(labels).add_on(selector)
    with pytest.raises(OutageError, match="none of its 2 pods"):
        essentials(labels, "ours", "ours").add_on(selector)


def test_none_of_our_own_pods_may_be_on_our_nodes():
    labels, volumes = (
        {"app.kubernetes.io/name": "tidepack"},
        [{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}],
    )
    assert "zone" not in essentials(labels, "theirs").own_pods("default")
    assert "cannot leave a zone" in essentials(labels, "theirs", volumes=volumes).own_pods("default")
    with pytest.raises(OutageError, match=r"its own default/pod-1$"):
        essentials(labels, "theirs", "ours").own_pods("default")
