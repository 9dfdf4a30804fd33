"""Volume topology and attach limits."""

import pytest

from benchmarks.workloads import ZONE, deployment, pod, requirement, spread
from tests.planning.support import (
    A,
    B,
    C,
    S,
    attach_limit,
    bought,
    bound_claim,
    claim,
    mounts,
    needs,
    node,
    planned,
    pods_by,
    pool,
    prefers,
    refused,
    running,
    storage_class,
)

RELAXES = prefers((1, requirement("absent", "x")))  # puts a pod off to a later round


def stateful(zones, **spec):
    """A pod for each zone, with a bound volume there."""
    for number, zone in enumerate(zones):
        yield from bound_claim(f"data-{number}", zone)
        yield pod(f"db-{number}", labels={"app": "db"}, volumes=mounts(f"data-{number}"), **spec)


def test_a_volumes_zone_label_may_list_several_zones():
    data, volume = bound_claim("data")
    volume["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": f"{B}__{C}"}
    db = pod("db", volumes=mounts("data"), affinity=needs([requirement(ZONE, A, C)]))
    assert bought(planned(data, volume, db), "zone") == [C]


def test_an_unbound_claim_keeps_to_its_classs_topology():
    report = planned(storage_class("disks", C), claim("data", "disks"), pod("db", volumes=mounts("data")))
    assert bought(report, "zone") == [C]


def test_a_volume_picks_the_value_of_a_pools_open_label():
    racks = pool("racks", requirement("rack", "1", "2"))
    report = planned(racks, *bound_claim("data", "2", key="rack"), pod("db", volumes=mounts("data")))
    assert pods_by(report, "rack") == {"2": 1}


def test_volumes_in_two_zones_leave_no_node():
    report = planned(*bound_claim("one", A), *bound_claim("two", B), pod("db", volumes=mounts("one", "two")))
    assert refused(report) == {"db": f"Pool general: the pod or its volume needs {ZONE} In [{B}], but it offers {A}."}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([], "its volume claim default/data does not exist"),
        ([claim("data", volume="lost")], "the volume lost of its claim default/data does not exist"),
        ([claim("data", "other")], "its volume claim default/data is unbound, and there is no storage class other"),
        (
            [claim("data", "eager")],
            "its volume claim default/data is unbound, and the storage class eager binds without a node",
        ),
    ],
)
def test_claims_that_no_node_would_help(objects, cause):
    others = storage_class("eager", mode="Immediate"), *bound_claim("unrelated", A)
    report = planned(*others, *objects, pod("db", volumes=mounts("data")))
    assert refused(report) == {"db": f"No node would help: {cause}."}


def test_a_volumes_zone_does_not_narrow_the_spread():
    report = planned(*stateful([A, A, A, B], topologySpreadConstraints=[spread({"app": "db"})]))
    assert (pods_by(report, ZONE), list(refused(report))) == ({A: 2, B: 1}, ["db-2"])


def test_a_spread_does_not_wait_for_a_zone_that_no_volume_and_no_node_is_in():
    report = planned(*stateful([A, A, B, B], topologySpreadConstraints=[spread({"app": "db"})]))
    assert pods_by(report, ZONE) == {A: 2, B: 2}


@pytest.mark.parametrize(("pods", "nodes"), [(24, 1), (25, 2)])
def test_a_new_node_has_the_attachments_that_its_disks_and_interfaces_leave(pods, nodes):
    report = planned(pool(types=[S]), *stateful([A] * pods, cpu="1m"))
    assert bought(report) == [S] * nodes


def test_an_existing_nodes_attach_limit_counts_its_mounted_volumes():
    old = node("old"), attach_limit("old", 2), *bound_claim("used", A), running("r", "old", "r", volumes=mounts("used"))
    report = planned(*old, *stateful([A, A]))
    assert [len(found["pods"]) for found in report["existing"] + report["nodes"]] == [1, 1]


@pytest.mark.parametrize("wish", [{}, RELAXES], ids=["at once", "after relaxing"])
def test_pods_that_share_an_unbound_disk_share_a_zone(wish):
    first = pod("first", "5", volumes=mounts("data"), nodeSelector={ZONE: C})
    data = claim("data", "disks", mode="ReadWriteMany")
    report = planned(storage_class("disks"), data, first, pod("second", "5", volumes=mounts("data"), affinity=wish))
    assert pods_by(report, ZONE) == {C: 2}


def test_pods_that_share_an_unbound_file_system_may_spread():
    files = storage_class("files", driver="efs.csi.aws.com"), claim("data", "files", mode="ReadWriteMany")
    web = deployment("web", 3, volumes=mounts("data"), topologySpreadConstraints=[spread({"app": "web"})])
    assert pods_by(planned(*files, web), ZONE) == {A: 1, B: 1, C: 1}


def test_a_single_pod_claim_goes_to_the_highest_priority_only():
    spec = {"volumes": mounts("data"), "topologySpreadConstraints": [spread({"app": "db"})]}
    pods = pod("early", **spec), pod("urgent", priority=10, **spec), pod("other", affinity=RELAXES)
    assert refused(planned(*bound_claim("data", A, mode="ReadWriteOncePod"), *pods)) == {
        "early": "No node would help: its volume claim default/data is ReadWriteOncePod, and another pod has it."
    }
