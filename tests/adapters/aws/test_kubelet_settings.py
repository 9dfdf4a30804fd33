"""Settings on which a kubelet would not start, were they passed on as they stand. tests/kubelet boots one on them."""

import pytest

from tests.adapters.aws.test_user_data import node_config, ours, written

HIGH, LOW = "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"
WHOLE, CRITICAL = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
BY_PRIORITY = {"shutdownGracePeriodByPodPriority": [{"priority": 0, "shutdownGracePeriodSeconds": 60}]}


def test_a_cpu_list_loses_its_spaces():
    assert ours(written(kubelet={"reservedSystemCPUs": " 0, 1"}))["reservedSystemCPUs"] == "0,1"


def test_a_threshold_of_zero_becomes_a_percentage():
    hard = ours(written(kubelet={"evictionHard": {"memory.available": "0Mi", "nodefs.available": 0}}))["evictionHard"]
    assert hard == {"memory.available": "0%", "nodefs.available": "0%", "nodefs.inodesFree": "5%"}


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({HIGH: 81}, {}),
        ({HIGH: 80}, {LOW: 75}),
        ({HIGH: 3}, {LOW: 0}),
        ({LOW: 84}, {}),
        ({LOW: 85}, {HIGH: 90}),
        ({LOW: 98}, {HIGH: 100}),
        ({HIGH: 70, LOW: 20}, {}),
    ],
)
def test_a_default_image_threshold_gives_way(given, added):
    config = ours(written(kubelet=given))
    assert {name: config[name] for name in (HIGH, LOW) if name in config} == given | added


def test_an_image_threshold_in_the_users_own_part_stands():
    assert LOW not in ours(written(kubelet={HIGH: 70}, userData=node_config(config={LOW: 50})))


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {}),
        ({WHOLE: "30s"}, {}),
        ({WHOLE: "20s"}, {CRITICAL: "0s"}),
        ({WHOLE: "20s", CRITICAL: "5s"}, {}),
        (BY_PRIORITY, {WHOLE: "0s", CRITICAL: "0s"}),
    ],
)
def test_the_shutdown_periods_of_nodeadm_give_way(given, added):
    assert ours(written(kubelet=given)) == ours(written()) | given | added
