"""Where a claim can get its volume, and which pods may share one."""

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod, pod_rule, requirement, spread
from tests.planning.support import (
    EBS,
    EBS_ZONE,
    A,
    B,
    C,
    M,
    S,
    bought,
    bound_claim,
    claim,
    full_node,
    home,
    mounts,
    node,
    planned,
    pods_by,
    pool,
    prefers,
    refused,
    running,
    storage_class,
)
from tests.planning.volumes import (
    DEFAULT_CLASS,
    SELECTED_NODE,
    annotated,
    capacity_report,
    claim_of_default_class,
    csi_driver,
    free_volume,
    static_class,
)

RELAXES = prefers((1, requirement("absent", "x")))  # puts a pod off to a later round
DB = pod("db", volumes=mounts("data"))
STATIC = static_class("static"), claim("data", "static")
NOT_THERE = "That node has no room for the pod, or a scheduling rule keeps the pod off it."
LVM = "lvm.example.com"
TRACKED = storage_class("lvm", driver=LVM), csi_driver(LVM, storageCapacity=True), claim("data", "lvm")


def replicas(count, storage="static", **spec):
    for number in range(count):
        yield claim(f"data-{number}", storage)
        yield pod(f"db-{number}", labels={"app": "db"}, volumes=mounts(f"data-{number}"), **spec)


def test_a_class_without_a_provisioner_leads_to_its_free_volume():
    assert bought(planned(*STATIC, free_volume("disk", "static", C), DB), "zone") == [C]


@pytest.mark.parametrize(
    "unsuitable",
    [
        free_volume("disk", "other", A),
        free_volume("disk", "static", A, size="512Mi"),
        free_volume("disk", "static", A, volumeMode="Block"),
        free_volume("disk", "static", A, accessModes=["ReadOnlyMany"]),
        free_volume("disk", "static", A, volumeAttributesClassName="fast"),
        free_volume("disk", "static", A, claimRef={"namespace": "default", "name": "other"}),
        free_volume("disk", "static", A, claimRef={"namespace": "default", "name": "data", "uid": "an-earlier-one"}),
        free_volume("disk", "static", A) | {"status": {"phase": "Released"}},
        annotated(free_volume("disk", "static", A), {}, deletionTimestamp="2030-01-01T00:00:00Z"),
    ],
    ids=["class", "size", "mode", "access", "attributes", "another's", "an earlier claim's", "released", "deleted"],
)
def test_a_volume_that_does_not_suit_the_claim_buys_no_node(unsuitable):
    assert refused(planned(*STATIC, unsuitable, DB)) == {
        "db": "No node would help: its volume claim default/data is unbound, and the storage class static has no "
        "provisioner and no free volume that suits the claim."
    }


def test_a_claims_selector_picks_among_the_volumes():
    picky = claim("data", "static")
    picky["spec"]["selector"] = {"matchLabels": {"speed": "fast"}}
    disks = free_volume("slow", "static", A), free_volume("fast", "static", B, labels={"speed": "fast"})
    assert bought(planned(static_class("static"), picky, *disks, DB), "zone") == [B]


def test_a_volume_that_names_the_claim_wins_over_provisioning():
    named = free_volume("disk", "disks", C, claimRef={"namespace": "default", "name": "data"})
    assert bought(planned(storage_class("disks"), claim("data", "disks"), named, DB), "zone") == [C]


@pytest.mark.parametrize("wish", [{}, RELAXES], ids=["at once", "after relaxing"])
def test_each_free_volume_serves_one_claim(wish):
    disks = [free_volume(f"disk-{number}", "static", zone) for number, zone in enumerate((B, C, C))]
    first = claim("data", "static"), DB
    report = planned(static_class("static"), *disks, *first, *replicas(3, affinity=wish))
    assert pods_by(report, ZONE) == {B: 1, C: 2}
    assert ["free volume" in reason for reason in refused(report).values()] == [True]


def test_a_spread_chooses_among_the_free_volumes():
    disks = [free_volume(f"disk-{number}", "static", zone) for number, zone in enumerate((A, A, A, B, B, C))]
    report = planned(static_class("static"), *disks, *replicas(3, topologySpreadConstraints=[spread({"app": "db"})]))
    assert pods_by(report, ZONE) == {A: 1, B: 1, C: 1}


def test_a_pods_two_claims_need_two_volumes_in_one_place():
    disks = [free_volume(f"disk-{number}", "static", zone) for number, zone in enumerate((A, B, C, C))]
    both = pod("db", volumes=mounts("data", "logs"))
    assert bought(planned(*STATIC, claim("logs", "static"), *disks, both), "zone") == [C]


def test_local_volumes_take_pods_to_their_nodes_and_buy_none():
    disks = [free_volume(f"disk-{host}", "static", host, key=HOST) for host in ("one", "two", "full")]
    report = planned(static_class("static"), node("one"), node("two"), full_node("full"), *disks, *replicas(3))
    assert ([len(found["pods"]) for found in report["existing"]], bought(report)) == ([1, 1], [])
    assert list(refused(report)) == ["db-2"]


def test_a_class_provisions_where_its_free_volumes_have_run_out():
    only_b = pool("general", requirement(ZONE, B))
    report = planned(only_b, storage_class("disks", A), free_volume("disk", "disks", B), *replicas(2, "disks"))
    assert (pods_by(report, ZONE), list(refused(report))) == ({B: 1}, ["db-1"])


def test_a_selected_node_that_is_gone_buys_no_node():
    data = annotated(claim("data", "disks"), {SELECTED_NODE: "gone"})
    assert refused(planned(storage_class("disks"), data, DB)) == {
        "db": "No node would help: its volume claim default/data waits for a volume on gone, which is gone. "
        "Remove the claim's annotation volume.kubernetes.io/selected-node."
    }


def test_a_selected_node_is_the_only_one_for_the_pod():
    objects = storage_class("disks"), annotated(claim("data", "disks"), {SELECTED_NODE: "two"}), node("one"), DB
    assert home(planned(*objects, node("two")), "db")["name"] == "two"
    assert refused(planned(*objects, full_node("two"))) == {
        "db": f"Its volume claim default/data waits for a volume on two. {NOT_THERE}"
    }


@pytest.mark.parametrize(("years", "zone"), [((2020, 2021), C), ((2021, 2020), B), ((2020, 2020), B)])
def test_the_newest_default_class_decides_and_then_the_first_by_name(years, zone):
    classes = [
        annotated(storage_class(name, place), {DEFAULT_CLASS: "true"}, creationTimestamp=f"{year}-01-01T00:00:00Z")
        for name, place, year in zip(("first", "second"), (B, C), years, strict=True)
    ]
    assert bought(planned(*classes, claim_of_default_class("data"), DB), "zone") == [zone]


def test_a_volume_is_made_only_where_the_driver_reports_room():
    reports = (
        capacity_report("lvm", A, "100Mi"),
        capacity_report("lvm", B, "1Ti", maximumVolumeSize="100Mi"),
        capacity_report("lvm", C, "1Gi", key=EBS_ZONE),
    )
    assert bought(planned(*TRACKED, *reports, node("roomy", A), DB), "zone") == [C]
    assert refused(planned(*TRACKED, *reports[:2], DB)) == {
        "db": "No node would help: its volume claim default/data is unbound, and no CSIStorageCapacity of the storage "
        "class lvm has room for 1Gi."
    }


def test_capacity_counts_only_if_the_driver_asks_for_that():
    objects = storage_class("lvm", driver=LVM), csi_driver(LVM), claim("data", "lvm"), capacity_report("lvm", A, "0")
    assert home(planned(*objects, node("roomy", A), DB), "db")["name"] == "roomy"


def test_a_new_node_is_tried_when_the_disks_of_the_others_are_full():
    old = node("old", labels={"lvm/node": "old"}), capacity_report("lvm", "old", "0", key="lvm/node")
    assert bought(planned(*TRACKED, *old, node("without-the-driver"), DB)) == [S]


def test_pods_that_share_a_read_write_once_claim_get_one_node():
    pods = pod("one", "1500m", volumes=mounts("data")), pod("two", "1400m", volumes=mounts("data"))
    report = planned(*bound_claim("data", A), node("holds-only-one"), *pods)
    assert [(found["instanceType"], len(found["pods"])) for found in report["nodes"]] == [(M, 2)]


def test_pods_that_share_a_read_write_once_claim_cannot_be_apart():
    apart = deployment("web", 3, volumes=mounts("data"), affinity=pod_rule("podAntiAffinity", {"app": "web"}, HOST))
    report = planned(*bound_claim("data", A), apart)
    assert bought(report) == [S]
    assert refused(report) == dict.fromkeys(
        ("web-1", "web-2"),
        f"Its volume claim default/data is ReadWriteOnce and in use on general-1. {NOT_THERE}",
    )


def test_a_pod_follows_a_read_write_once_claim_to_the_node_that_has_it():
    objects = *bound_claim("data", A), node("a-roomy-one"), running("old", "user", "old", volumes=mounts("data")), DB
    assert home(planned(*objects, node("user", cpu="3")), "db")["name"] == "user"
    assert refused(planned(*objects, full_node("user"))) == {
        "db": f"Its volume claim default/data is ReadWriteOnce and in use on user. {NOT_THERE}"
    }


def test_a_terminating_pod_does_not_keep_a_read_write_once_claim():
    old = annotated(running("old", "user", "old", volumes=mounts("data")), {}, deletionTimestamp="2030-01-01T00:00:00Z")
    assert bought(planned(*bound_claim("data", A), full_node("user"), old, DB)) == [S]


def test_a_volume_that_needs_no_attachment_serves_many_nodes():
    apart = deployment("web", 3, volumes=mounts("data"), affinity=pod_rule("podAntiAffinity", {"app": "web"}, HOST))
    assert bought(planned(*bound_claim("data"), csi_driver(EBS, attachRequired=False), apart)) == [S] * 3
