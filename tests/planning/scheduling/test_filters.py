"""A new scheduling rule is one class and one entry in FILTERS."""

import numpy as np
import pytest

from benchmarks.workloads import pod, requirement
from tests.planning.support import TYPE, L, M, S, bought, home, node, planned, pool, prefers, refused, taint
from tidepack.model.requirements import Requirement
from tidepack.planning.scheduling.filters import FILTERS
from tidepack.planning.scheduling.filters.base import Filter


class AvoidType(Filter):
    """Keeps a pod off the instance type that its `avoid` label names."""

    def key(self, shape):
        return shape.labels.get("avoid")

    def passing(self, shape, nodes):
        if self.key(shape) is None:
            return np.ones(nodes.labels.size, bool)
        return nodes.labels.meeting(Requirement.of(TYPE, "NotIn", [self.key(shape)]))

    def reason(self, shape, pool, offerings, candidates):
        return f"the pod avoids {self.key(shape)}"


@pytest.fixture(autouse=True)
def registered():
    FILTERS.append(AvoidType())
    yield
    FILTERS.pop()


def test_it_chooses_the_new_node_and_its_alternatives():
    assert bought(planned(pod("web", labels={"avoid": S}))) == [M]
    [new] = planned(pod("web", labels={"avoid": M}))["nodes"]
    assert (new["instanceType"], new["alternatives"]) == (S, [L])


def test_it_applies_to_existing_nodes_and_only_to_the_pods_that_it_concerns():
    report = planned(node("old", labels={TYPE: S}), pod("plain"), pod("picky", labels={"avoid": S}))
    assert (home(report, "plain")["name"], home(report, "picky")["instanceType"]) == ("old", M)


def test_it_trims_the_alternatives_of_a_node_that_a_relaxed_pod_joins():
    late = pod("late", labels={"avoid": M}, affinity=prefers((1, requirement(TYPE, "m9.huge"))))
    [new] = planned(pod("early"), late)["nodes"]
    assert (new["instanceType"], new["alternatives"], len(new["pods"])) == (S, [L], 2)


def test_it_gives_its_own_reason():
    pools = pool("tainted", taints=[taint("team")], weight=10), pool("small", types=[S])
    assert refused(planned(*pools, pod("web", labels={"avoid": S}))) == {
        "web": f"Pool small: the pod avoids {S}. Pool tainted: the pod does not tolerate its taint team:NoSchedule."
    }
