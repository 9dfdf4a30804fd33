"""`doctor` and `doctor --launch` against the double, in virtual time. tests/outages has a real control plane."""

import json

import pytest

from benchmarks import workloads
from tests.adapters.aws.installation import Installed
from tests.harness.ec2 import REGION
from tidepack.adapters.aws.api import Aws
from tidepack.adapters.aws.joining import Access, access_of, complaints
from tidepack.model.base import InputError
from tidepack.simulation.apiserver.storage import StatusError
from tidepack_workers import wiring
from tidepack_workers.answers import Installation
from tidepack_workers.cli.trial.command import Launch, Options
from tidepack_workers.queries import DiagnosisQuery, DoctorQuery
from tidepack_workers.settings import load_settings

_SHARED = Aws(REGION)
STEPS = ["Launch", "Register", "Ready", "Allocatable", "Pod", "Drain", "Terminate", "Clean-up"]


class User:
    def __init__(self, installed, capsys):
        self.installed, self._capsys = installed, capsys
        self.worker = Installation(load_settings(), lambda: installed.context.view)
        self.worker.clock = installed.clock

    def doctor(self):
        return self._checks(self.worker.answer(DoctorQuery(output="json")).exit_code)

    def launch(self, **options):
        options = Options("pause", **{"timeout": 20, "yes": True, "as_json": True} | options)
        return self._checks(Launch(self.installed.client, self.worker.answer, self.installed, options).run())

    def _checks(self, code):
        """Returns those that failed."""
        printed, self.told = self._capsys.readouterr()
        self.code, self.checks = (
            code,
            {found["check"]: found for found in json.loads(printed.splitlines()[-1])["checks"]},
        )
        return {name: f"{found['detail']} | {found['mend']}" for name, found in self.checks.items() if not found["ok"]}

    def left(self):
        kinds = "nodepools", "nodeclaims", "nodes", "pods", "queries"
        names = [found["metadata"]["name"] for kind in kinds for found in self.installed.objects(kind)]
        return [name for name in names if name != "general"] + self.installed.aws.instances("running")


@pytest.fixture
def install(aws, shared_redis, monkeypatch, capsys):
    # Each `doctor` would make its own boto3 clients, which would take most of a test's time.
    monkeypatch.setattr(Aws, "_client", _SHARED._client)

    def start(*pools, settings=None, **spec):
        shared_redis.flushall()
        node_class = workloads.node_class(**spec)
        node_class["spec"] = {key: value for key, value in node_class["spec"].items() if value}
        installed = Installed(aws, shared_redis, node_class, *(pools or [workloads.pool()]), **settings or {})
        for name, value in {"cluster_name": "test", **(settings or {})}.items():
            monkeypatch.setenv(f"TIDEPACK_{name.upper()}", str(value))
        monkeypatch.setattr(wiring, "kube_client", lambda _: installed.client)
        monkeypatch.setattr(wiring, "keyspace", lambda _: installed.store.keys)
        return User(installed, capsys)

    return start


def test_each_missing_crd_is_named_and_the_classes_are_still_checked(install):
    user = install()
    user.installed.crds -= {"capacitybuffers", "queries", "commitments", "nodeoverlays"}

    failed = user.doctor()

    missing = "capacitybuffers, queries, commitments, nodeoverlays"
    assert failed == {"CRDs": f"not installed in tidepack.dev/v1: {missing} | Run `tidepack crds --apply`."}
    assert user.checks["Node class default"]["ok"]


def test_each_denied_call_is_found_before_the_first_launch(aws, install):
    user = install()
    assert user.doctor() == {} and "i-00000000" in user.checks["EC2 permissions"]["detail"]
    for action in ("iam:PassRole", "ec2:RunInstances", "ec2:CreateFleet", "ec2:TerminateInstances"):
        aws.forbid = {action}
        [(check, text)] = user.launch().items()
        assert check == ("EC2 permissions" if "Terminate" in action else "Launch permissions default")
        assert text.startswith(f"denied: {action}") and user.code == 1
    assert aws.instances() == []


def test_a_policy_without_status_checks_is_found(aws, install):
    aws.forbid = {"ec2:DescribeInstanceStatus"}
    assert install().doctor()["EC2 permissions"].startswith("denied: ec2:DescribeInstanceStatus")


@pytest.mark.parametrize(
    "spec",
    [{}, {"ipPrefixCount": 1}, {"placementGroupSelector": {"name": "close"}}, {"hugepages": {"1Gi": "64Gi"}}],
    ids=str,
)
def test_every_dry_run_of_a_class_gets_a_verdict(aws, install, spec):
    aws.placement_groups.add("close", "cluster")
    user = install(**spec)
    assert user.doctor() == {} and user.checks["Launch permissions default"]["detail"] == "no dry run was denied"


def test_a_private_cluster_needs_no_route_to_sts(aws, install):
    user = install()
    aws.drop_next_reply("sts:GetCallerIdentity", times=6)
    assert user.doctor() == {} and "STS does not answer" in user.checks["AWS credentials"]["detail"]
    aws.fail_next("ec2:DescribeSubnets", "AuthFailure")
    assert "AuthFailure" in user.doctor()["AWS credentials"]


def test_an_access_entry_may_leave_out_the_role_s_path(aws):
    with_path = aws.role_arn.replace(":role/", ":role/teams/web/")
    assert access_of(_SHARED, "test", with_path) is Access.GRANTED
    assert access_of(_SHARED, "test", with_path.replace("::1", "::9")) is Access.ONLY_BY_CONFIG_MAP


def test_a_role_that_does_not_exist_or_may_not_be_passed(aws, install):
    assert "the IAM role absent does not exist" in install(role="absent").doctor()["Node class default"]
    aws.forbid = {"iam:PassRole"}
    assert "iam:PassRole" in install().doctor()["Node class default"]


def test_a_given_profile_is_tried_and_used_without_a_call_to_iam(aws, install):
    user = install(role="", instanceProfile="nodes")
    assert "EC2 does not accept nodes" in user.doctor()["Launch permissions default"]
    aws.add_instance_profile("nodes")
    assert user.launch() == {}
    aws.joining.access_entries.clear()
    assert "may lack an access entry" in user.launch()["Register"]
    assert not [call for call in aws.calls if call.action.startswith("iam:")]


def test_a_dry_run_makes_nothing(aws, install):
    user = install(settings={"dry_run": True})
    assert list(user.launch()) == ["Plan"]
    assert "CreateFleet was not tried" in user.checks["Launch permissions default"]["detail"]
    assert aws.launch_templates() == aws.moto.client("iam").list_instance_profiles()["InstanceProfiles"] == []


def test_one_node_lives_its_whole_life_at_no_more_than_the_quoted_price(aws, install):
    gpus = workloads.pool("gpus", [workloads.requirement("node.kubernetes.io/instance-type", "g4dn.xlarge")], weight=9)
    user = install(workloads.pool(), gpus, settings={"pod_selector": "team=web"})
    assert user.launch(yes=False) == {} and user.code == 1 and aws.instances() == []
    assert "Nothing was changed" in user.told
    assert user.launch() == {} and user.code == 0
    assert list(user.checks)[-8:] == STEPS and user.left() == ["gpus"]
    [instance] = aws.instances()
    assert instance.type in user.told and instance.type != "g4dn.xlarge" and user.installed.api.evictions == 1
    assert instance.price <= float(user.told.partition("at most $")[2].partition("/h")[0]) + 1e-4
    assert user.launch(pool="gpus") == {} and aws.instances()[-1].type == "g4dn.xlarge"
    with pytest.raises(InputError, match="no valid NodePool other"):
        user.launch(pool="other")


def test_a_reader_is_told_what_is_missing_and_sees_no_other_node_s_console(aws, install):
    user = install()
    user.installed.denied = {("create", "nodepools")}
    assert "create nodepools.tidepack.dev" in user.launch()["Your account"] and aws.instances() == []
    with pytest.raises(InputError, match="no trial"):
        user.worker.answer(DiagnosisQuery("general", "default"))


def test_a_missing_access_entry(aws, install):
    user = install()
    aws.joining.access_entries.clear()
    [(step, text)] = user.launch().items()
    assert step == "Register" and f"{aws.role_arn} has no access entry" in text and "create-access-entry" in text
    assert user.left() == [] and len(aws.instances()) == 1
    # Without aws-auth to fall back on, it is known before any money is spent.
    aws.cluster["accessConfig"]["authenticationMode"] = "API"
    assert "has no access entry" in user.launch()["Access entry default"]
    aws.joining.access_entries[aws.role_arn] = "STANDARD"
    assert "not of type EC2_LINUX" in user.launch()["Access entry default"] and len(aws.instances()) == 1
    aws.forbid = {"eks:ListAccessEntries"}
    assert user.doctor() == {} and user.checks["Access entry default"]["detail"].startswith("not checked")


@pytest.mark.parametrize(
    ("name", "cause"), [("bottlerocket-aws-k8s-1.34", "is Bottlerocket, but"), ("golden", "could not read its user")]
)
def test_a_wrong_image(aws, install, name, cause):
    image = aws.images.add(name, "x86_64", family="bottlerocket")
    aws.joining.console = ["+ export DB=hunter22", "[ 9.1] cloud-init[7]: error: login with hunter22 failed"]
    user = install(amiFamily="AL2023", amiSelectorTerms=[{"id": image}], userData="#!/bin/sh -x\nexport DB=hunter22")
    [(step, text)] = user.launch().items()
    assert step == "Register" and cause in text and "amiSelectorTerms" in text
    assert "[FAILED] Failed to start Bottlerocket userdata configuration system." in user.checks[step]["console"]
    assert "hunter22" not in str(user.checks) and user.left() == []


def test_a_full_subnet(aws, install):
    user = install()

    def leave(addresses):
        for subnet in aws.subnets.values():
            aws.set_free_addresses(subnet, addresses)

    # The subnets fill up after the checks: once the instance has its address, and then before that.
    aws.on_fleet = lambda *_: leave(0)
    user.installed.cluster.kubelets.start_seconds = lambda pod: float("inf")
    [(step, text)] = user.launch().items()
    assert step == "Pod" and f"{aws.instances()[0].subnet} is full" in text
    leave(500)
    user.installed.sleep(61)
    user.installed.api["nodepools"].observers.append(lambda *_: leave(0))
    [(step, text)] = user.launch().items()
    assert step == "Launch" and "The subnet is full" in text
    assert "every subnet is full" in user.launch()["Node class default"]
    assert user.left() == [] and len(aws.instances()) == 1


def test_a_node_that_is_smaller_than_predicted_still_goes_through(install):
    user = install()
    user.installed.shortfall_mib = 400
    [(step, text)] = user.launch().items()
    assert step == "Allocatable" and "less memory" in text and list(user.checks)[-8:] == STEPS


def test_a_pod_that_admission_refuses_leaves_nothing(install):
    def refuse(pod):
        raise StatusError(403, "images must come from our registry")

    user = install()
    user.installed.api.pod_webhooks.append(refuse)
    assert "our registry" in user.launch()["Launch"] and user.left() == []


def test_an_instance_that_cannot_be_terminated_is_named(aws, install):
    user = install()
    aws.on_fleet = lambda *_: aws.forbid.add("ec2:TerminateInstances")
    failed, [instance] = user.launch(), aws.instances("running")
    assert list(failed) == ["Terminate", "Clean-up"] and instance.id in failed["Clean-up"]
    assert "UnauthorizedOperation" in failed["Terminate"]


def test_ctrl_c_cleans_up(aws, install):
    user = install()
    sleep = user.installed.sleep

    def interrupt(seconds):
        sleep(seconds)
        if aws.instances():
            user.installed.sleep = sleep
            raise KeyboardInterrupt

    user.installed.sleep = interrupt
    assert user.launch() == {} and user.code == 130
    assert len(aws.instances()) == 1 and user.left() == []


def test_a_slow_trial_keeps_replacing_the_query_that_owns_its_pool(aws, install):
    user, owners = install(), set()
    aws.joining.access_entries.clear()

    def note(old, new):
        for owner in new["metadata"].get("ownerReferences", ()) if new else ():
            assert owner["name"] in user.installed.api["queries"].items
            owners.add(owner["name"])

    user.installed.api["nodepools"].observers.append(note)
    user.launch(timeout=100)
    assert len(owners) == 3 and user.left() == []


@pytest.mark.parametrize(
    "line",
    [
        "nodeadm[1]: error: GET https://bob:s3cr3t@proxy.example.com/ failed",
        'kubelet[2]: unable to load config {"bootstrap-token": "s3cr3t"}',
        "kubelet[2]: failed with Authorization: Bearer s3cr3t",
        "early-boot-config[3]: Error parsing TOML user data: motd = 's3cr3t-motd'",
        "cloud-init[6]: __init__.py[WARNING]: Unhandled non-multipart (text/x-not-multipart) userdata: 'b's3cr3t'...'",
        f"pluto[4]: error {'s3cr3t' * 7}",
    ],
)
def test_no_secret_is_shown_of_a_console(line):
    [shown] = complaints(f"{line}\ncloud-init[5]: my script failed: s3cr3t", "# Bearer\nmotd = 's3cr3t-motd'")
    assert "s3cr3t" not in shown and shown[:12] == line[:12]
