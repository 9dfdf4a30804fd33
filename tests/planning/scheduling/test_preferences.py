"""Preferences, and the order in which they are dropped."""

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod, requirement, spread
from tests.planning.support import (
    POOL,
    TYPE,
    A,
    B,
    C,
    L,
    M,
    S,
    bought,
    dropped,
    needs,
    planned,
    pod_wish,
    pods_by,
    pool,
    prefers,
    refused,
    taint,
)

WEB = {"app": "web"}
SOFT = taint("spare", "PreferNoSchedule")


def test_preferences_go_one_a_step_in_the_documented_order():
    wishes = prefers((10, requirement("light", "x")), (90, requirement("heavy", "x")))
    wishes |= pod_wish("podAntiAffinity", {"app": "db"}, ZONE) | pod_wish("podAffinity", {"app": "cache"}, HOST)
    web = pod("web", affinity=wishes, topologySpreadConstraints=[spread(WEB, when="ScheduleAnyway")])
    assert dropped(planned(pool(taints=[SOFT]), web)) == {
        "web": [
            f"preferred pod affinity to app In [cache] on {HOST}",
            f"preferred pod anti-affinity to app In [db] on {ZONE}",
            "preferred node affinity heavy In [x]",
            "preferred node affinity light In [x]",
            f"ScheduleAnyway spread on {ZONE}",
            "avoiding PreferNoSchedule taints",
        ]
    }


def test_relaxing_stops_at_the_first_step_that_works():
    report = planned(pod("web", affinity=prefers((90, requirement(ZONE, "nowhere")), (10, requirement(TYPE, L)))))
    assert (bought(report), dropped(report)) == ([L], {"web": [f"preferred node affinity {ZONE} In [nowhere]"]})


def test_only_the_replicas_that_must_drop_a_preference_do():
    report = planned(deployment("web", 5, affinity=pod_wish("podAntiAffinity", WEB, ZONE)))
    assert (bought(report, "zone"), list(dropped(report)), refused(report)) == ([A, B, C], ["web-3", "web-4"], {})


def test_a_soft_taint_is_avoided_while_another_pool_will_do():
    report = planned(pool("cheap", types=[S], taints=[SOFT], weight=10), pool("dear", types=[L]), pod("web"))
    assert (bought(report), dropped(report)) == ([L], {})


def test_a_limit_makes_a_pod_drop_its_preference():
    pools = pool("liked", types=[M], limits={"cpu": 4}), pool("other", types=[M])
    report = planned(*pools, deployment("web", 2, "3", affinity=prefers((1, requirement(POOL, "liked")))))
    assert (pods_by(report, POOL), list(dropped(report))) == ({"liked": 1, "other": 1}, ["web-1"])


def test_every_or_term_is_open_from_the_start():
    report = planned(pod("web", affinity=needs([requirement(TYPE, L)], [requirement(TYPE, S)])))
    assert (bought(report), dropped(report)) == ([S], {})


def test_a_refusal_names_the_rule_and_not_a_preference():
    report = planned(pod("web", nodeSelector={"team": "ml"}, affinity=prefers((1, requirement("absent", "x")))))
    assert refused(report) == {
        "web": "Pool general: the pod or its volume needs team In [ml], but it offers no such label."
    }
    assert dropped(report) == {}


@pytest.mark.parametrize(("ignored", "kinds"), [(False, [L] * 3), (True, [S])])
def test_preferences_can_be_ignored(ignored, kinds):
    wishes = prefers((1, requirement(TYPE, L))) | pod_wish("podAntiAffinity", WEB, HOST)
    web = deployment("web", 3, affinity=wishes, topologySpreadConstraints=[spread(WEB, when="ScheduleAnyway")])
    report = planned(web, ignore_preferences=ignored)
    assert (bought(report), dropped(report)) == (kinds, {})
