import pytest

from tidepack.model.pods import Pod, PodShape
from tidepack.stages.history.entries import workload_of


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        ("ReplicaSet/my-web-5d4", {"pod-template-hash": "5d4"}, "Deployment/my-web"),
        ("ReplicaSet/my-web-659c654f88", {}, "Deployment/my-web"),
        ("ReplicaSet/my-web", {}, "ReplicaSet/my-web"),
        ("Job/import-659c654f88", {}, "Job/import-659c654f88"),
        ("", {}, "Pod/alone"),
    ],
)
def test_a_pod_is_filed_under_the_workload_that_its_user_wrote(owner, labels, workload):
    assert workload_of(Pod("uid", "alone", PodShape("shop", {}, owner=owner, labels=labels))) == f"shop/{workload}"
