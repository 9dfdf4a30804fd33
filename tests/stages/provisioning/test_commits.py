"""Two workers plan from the same snapshot. The second to commit must lose exactly when the plans cannot both hold."""

from collections import Counter

import pytest

from benchmarks.workloads import ZONE, deployment, pod, pod_rule, pool, requirement, spread
from tests.stages.rig import M, S, Tampered
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.records import Kind
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning.pack import EXCLUSIVE, pack
from tidepack.stages.tasks import Task
from tidepack.stages.view import NotReadyError

TYPE = "node.kubernetes.io/instance-type"
WEB = {"team": "web"}


def overtaken(rig, batch, rival):
    """Packs `batch`, while another worker packs `rival` between its snapshot and its commit."""
    return rig.call(Task.PACK, batch, store=Tampered(rig.store, "commit", before=lambda: pack(rig.worker(), rival)))


def race(rig, slow, quick):
    """Returns what the slow plan lost over."""
    [first], [second] = rig.close(slow), rig.close(quick)
    overtaken(rig, first, second)
    outcomes = {key.partition("|")[2] for key in rig.metrics if key.startswith(Metric.COMMITS.key(""))}
    rig.run(2)
    rig.sweep(2)
    return sorted(outcomes - {"committed"})


def test_unrelated_plans_both_hold(rig):
    assert race(rig, pod("a", "1500m"), pod("b", "1500m")) == []
    assert rig.launched() == [S, S]


def test_a_worker_that_outlives_its_lease_cannot_claim_the_pods_again(rig):
    [batch] = rig.close(deployment("web", 3))

    def taken_over():
        rig.redis.delete(f"tidepack:1:lease:batch:{batch}")
        pack(rig.worker(), batch)

    slow = Tampered(rig.store, "commit", before=taken_over)
    assert "met another plan" in rig.call(Task.PACK, batch, store=slow)
    rig.run(2)
    assert (rig.launched(), len(rig.confirmations())) == ([S], 3)


def test_two_plans_cannot_spend_one_limit(start):
    rig = start(pool(requirements=[requirement(TYPE, M)], limits={"cpu": 6}))
    assert race(rig, pod("slow", "3"), pod("quick", "3")) == ["limit"]
    assert (rig.launched(), list(rig.bound())) == ([M], ["quick"])
    assert "cpu limit is 6, with 4 in use" in rig.assignments()["slow"].reason


def test_two_plans_cannot_take_one_nodes_room(rig):
    rig.call(Task.PACK, *rig.close(pod("first", "500m")))
    assert race(rig, pod("slow", "1"), pod("quick", "1")) == ["room"]
    nodes = rig.bound()
    assert nodes["first"] == nodes["quick"] != nodes["slow"]


def test_a_plan_that_loses_room_keeps_its_new_nodes_and_only_the_losers_are_packed_again(rig):
    rig.call(Task.PACK, *rig.close(pod("first", "500m")))
    [slow], [quick] = rig.close(pod("large", "7500m"), pod("small", "1")), rig.close(pod("quick", "1"))
    assert overtaken(rig, slow, quick).endswith("1 to pack again")
    assert (rig.assignments()["large"].phase, rig.batches()) == (AssignmentPhase.PLACED, [("general", 1, "conflict")])
    rig.run(2)
    nodes = rig.bound()
    assert nodes["first"] == nodes["quick"] and len({nodes[name] for name in ("first", "large", "small")}) == 3


def test_under_a_limit_a_pod_that_loses_its_room_still_goes_before_a_lower_one(start):
    rig = start(pool(requirements=[requirement(TYPE, M)], limits={"cpu": 8}))
    rig.call(Task.PACK, *rig.close(pod("first", "1")))
    [slow], [quick] = rig.close(pod("high", "2500m", priority=10), pod("low", "3")), rig.close(pod("quick", "2"))
    overtaken(rig, slow, quick)
    rig.run(2)
    assert sorted(rig.bound()) == ["first", "high", "quick"]


def zones(rig):
    zone = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in rig.objects("nodes")}
    return sorted(Counter(zone[node] for node in rig.bound().values()).values())


def test_two_plans_cannot_fill_one_domain_of_a_spread(rig):
    slow, quick = (deployment(n, 2, labels=WEB, topologySpreadConstraints=[spread(WEB)]) for n in ("slow", "quick"))
    assert race(rig, slow, quick) == ["pods"]
    assert zones(rig) == [1, 1, 2]


def test_a_plan_loses_to_a_new_pod_that_repels_its_own(rig):
    loner = pod("loner", affinity=pod_rule("podAntiAffinity", WEB, ZONE))
    assert race(rig, pod("plain", labels=WEB), loner) == ["repelled"]
    assert zones(rig) == [1, 1]


def test_a_batch_that_keeps_losing_packs_under_the_exclusive_lease(rig):
    rules = {"labels": WEB, "topologySpreadConstraints": [spread(WEB)]}
    [unlucky], *rivals = (rig.close(pod(f"web-{number}", **rules)) for number in range(5))
    for [rival] in rivals[:3]:
        assert "met another plan" in overtaken(rig, unlucky, rival)
    overtaken(rig, unlucky, *rivals[3])
    assert rig.counted(Metric.COMMITS, EXCLUSIVE) == 1
    assert [name for name, assignment in rig.assignments().items() if assignment.phase is AssignmentPhase.BATCH] == [
        "web-4"
    ]
    rig.run(2)
    assert zones(rig) == [1, 2, 2]


def test_a_change_holds_while_another_thread_is_bringing_the_view_up_to_date(rig, monkeypatch):
    read, made = rig.store.read, []

    def meanwhile():
        made.extend(rig.context.apply([Change(Kind.NOTE, "test", None, "text")]))
        yield from ()

    monkeypatch.setattr(rig.store, "read", lambda *since: read(*since)._replace(records=meanwhile()))
    assert rig.state and made == [True]


def test_a_worker_with_no_epoch_changes_nothing_in_an_untrusted_mirror(rig):
    rig.mirror.flush(0)
    for write in (rig.store.apply, rig.store.commit):
        with pytest.raises(OutageError):
            write("", [Change(Kind.NOTE, "test", None, "text")])


def test_nothing_is_planned_from_or_committed_to_an_untrusted_mirror(rig):
    [batch] = rig.close(pod("web"))
    with pytest.raises(OutageError, match="stale or was rebuilt"):
        rig.call(Task.PACK, batch, store=Tampered(rig.store, "commit", before=lambda: rig.mirror.flush(0)))
    for task, *ids in ([Task.PACK, batch], [Task.BATCH]):
        with pytest.raises(NotReadyError):
            rig.call(task, *ids)
    rig.sync()
    assert rig.state.claims == {}
    rig.sweep(3)
    assert (rig.launched(), list(rig.bound())) == ([S], ["web"])
