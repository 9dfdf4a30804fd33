"""Instance profiles are deleted once nothing uses them, and IAM is left alone where we made none."""

import threading

import pytest

from benchmarks import workloads
from tests.adapters.aws.installation import Installed
from tests.adapters.aws.support import OURS, a_class
from tests.harness.ec2.listing import tag_list
from tidepack.model.base import InputError, digest
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.cli import release

SLOW = {"reap_seconds": 300, "refresh_seconds": 300}
PASS = 950  # seconds in which the profiles are looked at


def names(aws):
    return {
        found["InstanceProfileName"] for found in aws.moto.client("iam").list_instance_profiles()["InstanceProfiles"]
    }


def iam_calls(aws):
    return [call.action for call in aws.calls if call.action.startswith("iam:")]


def switch_to_given_profile(installed):
    given = installed.aws.add_instance_profile("given")
    installed.patch("ec2nodeclasses", "default", {"spec": {"role": None, "instanceProfile": given}})


def test_a_profile_stays_for_a_class_and_for_anyone_s_instance(aws, cloud, launcher):
    [instance] = launcher.launch().instances
    [ours] = names(aws)
    aws.update_instance(instance.id, tags={}, state="stopped")
    assert cloud.delete_unused_profiles([]) and names(aws) == {ours}
    aws.terminate(instance.id)
    for needing in (a_class(), a_class(role="", instanceProfile=ours)):
        assert not cloud.delete_unused_profiles([needing]) and names(aws) == {ours}
    aws.drop_next_reply("iam:RemoveRoleFromInstanceProfile")
    aws.drop_next_reply("iam:DeleteInstanceProfile")
    assert not cloud.delete_unused_profiles([]) and names(aws) == set()
    aws.moto.client("iam").delete_role(RoleName=aws.role)  # as the stack's deletion does


def test_only_the_profiles_of_this_cluster_and_region_are_deleted(aws, cloud):
    others = {
        f"tidepack-test-{digest(('eu-west-1', aws.role))}": OURS,
        f"tidepack-test-eu-{digest(('us-east-1', aws.role))}": {"tidepack.dev/cluster": "test-eu"},
        f"tidepack-test-{'0' * 20}": {"made-by": "hand"},
        "nodes": OURS,
    }
    iam = aws.moto.client("iam")
    for name, tags in others.items():
        iam.create_instance_profile(InstanceProfileName=name, Tags=tag_list(tags))
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=aws.role)
    for role in (aws.role, aws.role_arn):
        assert cloud.resolve(a_class(role=role)).problem == ""
    assert len(names(aws)) == 6
    cloud.delete_unused_profiles([])
    assert names(aws) == others.keys()


def test_the_policy_of_the_first_release_still_makes_a_profile(aws, cloud):
    aws.forbid = {"iam:GetRole", "iam:ListInstanceProfiles"}
    assert cloud.resolve(a_class()).instance_profile in names(aws)


def test_a_profile_goes_after_its_last_node_and_then_iam_is_left_alone(aws):
    pool = workloads.pool(disruption={"budgets": [{"nodes": "0"}]})
    installed = Installed(aws, None, workloads.node_class(), pool, workloads.deployment("web", 1), **SLOW)
    installed.sleep(10)
    [ours] = names(aws)
    switch_to_given_profile(installed)
    installed.sleep(PASS)
    assert names(aws) == {ours, "given"}
    installed.api["nodepools"].delete("general")
    installed.sleep(PASS)
    assert names(aws) == {"given"}
    aws.calls.clear()
    installed.sleep(PASS)
    assert iam_calls(aws) == []


@pytest.mark.parametrize("doubt", ["a launch that EC2 does not list yet", "a class that cannot be read", "a denial"])
def test_a_profile_stays_in_doubt(aws, doubt):
    installed = Installed(aws, visibility_seconds=3600, registration_timeout_seconds=3600, **SLOW)
    [ours] = names(aws)
    if "launch" in doubt:
        aws.visibility_delay = 3600
        aws.joining.access_entries.clear()
        installed.load(workloads.deployment("web", 1))
        installed.sleep(10)
        assert len(aws.instances()) == 1
    aws.forbid = {"iam:ListInstanceProfiles"} if "denial" in doubt else set()
    switch_to_given_profile(installed)
    if "class" in doubt:
        installed.mirror.set("problem", "nodeclass/broken", b"\xa3bad")
    installed.sleep(PASS)
    assert ours in names(aws) and installed.state.resolved["default"].instance_profile == "given"


@pytest.fixture
def uninstalled(aws, monkeypatch):
    installed = Installed(aws, None, workloads.node_class(), workloads.pool(), workloads.deployment("web", 1))
    installed.sleep(10)
    monkeypatch.setattr(wiring, "kube_client", lambda _: installed.client)
    monkeypatch.setattr(release, "time", installed)
    monkeypatch.setattr(release, "_AT_A_TIME", 1)  # the simulator is for one thread at a time
    monkeypatch.setenv("TIDEPACK_CLUSTER_NAME", "test")
    return installed


def test_release_deletes_a_profile_once_its_instances_are_gone(aws, uninstalled, capsys):
    [ours], [instance] = names(aws), aws.instances()
    for listed, wait in ((False, 0), (True, 600)):
        aws.update_instance(instance.id, visible_at=0 if listed else float("inf"))
        uninstalled.clock.now += wait
        release.release()
        assert names(aws) == {ours} and f"{ours} is kept" in capsys.readouterr().err
    aws.terminate(instance.id)
    release.release(["soft-taints", "instance-profiles"])
    assert names(aws) == set() and "Deleted 1 instance profile." in capsys.readouterr().out


def test_release_fails_for_want_of_aws_only_if_the_profiles_are_all_that_was_asked(
    aws, uninstalled, monkeypatch, capsys
):
    aws.forbid = {"iam:ListInstanceProfiles"}
    release.release(["soft-taints", "instance-profiles"])
    assert "instance profiles were not deleted: list_instance_profiles: AccessDenied" in capsys.readouterr().err
    with pytest.raises(OutageError):
        release.release(["instance-profiles"])
    monkeypatch.delenv("TIDEPACK_CLUSTER_NAME")
    with pytest.raises(InputError, match="--cluster-name"):
        release.release(["instance-profiles"])
    switch_to_given_profile(uninstalled)
    aws.calls.clear()
    release.release(["instance-profiles"])
    assert iam_calls(aws) == []


def test_an_uninstall_does_not_wait_for_an_aws_that_never_answers(uninstalled, monkeypatch, capsys):
    over, answers = threading.Event(), []
    monkeypatch.setattr(release.profiles, "delete_unused", lambda *_: answers.append(over.wait(10)))
    monkeypatch.setattr(release, "_AWS_SECONDS", 0.05)
    release.release(["soft-taints", "instance-profiles"])
    assert answers == []
    over.set()
    assert "instance profiles were not deleted: AWS did not answer" in capsys.readouterr().err


def test_an_uninstall_needs_no_aws_credentials(aws, uninstalled, monkeypatch, capsys):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    release.release(["soft-taints", "instance-profiles"])
    assert "were not deleted: list_instance_profiles: NoCredentialsError" in capsys.readouterr().err
