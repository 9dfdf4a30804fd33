"""What `make fuzz` has found, and the other faults of the same kinds. They need no fuzzer."""

import msgspec
import pytest

from benchmarks import workloads
from tests.adapters.aws.support import a_class
from tests.fuzz.targets import TARGETS, mirrored
from tests.simulation.support import played
from tidepack.adapters.aws import custom
from tidepack.adapters.redis.codec import Codec
from tidepack.manifests.common import timestamp
from tidepack.manifests.core.pods import read_pod
from tidepack.manifests.core.surge import read_deployment
from tidepack.model.base import InputError
from tidepack.model.records import Kind
from tidepack.model.safeguards import Timer
from tidepack.ports.store import Change
from tidepack.simulation.scenario import Event

NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n"
DOUBLING = "a0: &a0 {b: c}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(18))


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_takes_its_seeds(name):
    target = TARGETS[name]
    assert [target.run(seed) for seed in target.seeds()]


@pytest.mark.parametrize("text", ["9999-12-31T20:00:00-09:00", "0001-01-01T00:00:00+01:00"])
def test_a_time_that_cannot_be_written_back_is_refused(text):
    with pytest.raises(InputError, match="is not a timestamp"):
        timestamp(text)


@pytest.mark.parametrize(
    "text",
    [
        "Content-Type: text/x-shellscript; charset=us-ascii; name*=unheard''a%20b\n\necho grüß",
        "Content-Type: text/x-shellscript; name*=ü\n\necho grüß",
        "Content-Type: text/x-shellscript; name=grüß\n\necho grüß",
        "Content-Type: text/x-shellscript; a=\x1dMIME-Version: 1.0\n\necho",
        "Content-Type: text/x-shellscript\nContent-Transfer-Encoding: ü\n\necho grüß",
        "".join(f"Content-Type: multipart/mixed; boundary={n}x\n\n--{n}x\n" for n in range(1100)),
        NODE_CONFIG + "a: !!bool perhaps",
        NODE_CONFIG + "a: !!timestamp soon",
        NODE_CONFIG + "a: !!int ''",
        NODE_CONFIG + DOUBLING,
    ],
    ids=range(10),
)
def test_user_data_that_cannot_be_read_or_written_is_refused_with_its_class(text):
    with pytest.raises(InputError, match="userData: "):
        custom.check(a_class(userData=text).spec)


def test_a_value_that_no_record_can_hold_does_not_end_the_watcher():
    deployment = read_deployment(workloads.deployment("web", "9" * 30))
    assert list(mirrored(Kind.DEPLOYMENT, deployment)) == [Kind.PROBLEM]


@pytest.mark.parametrize("rest", ['"since": ' + "9" * 30, '"since": 1, "a": ' + "[" * 5000], ids=["large", "deep"])
def test_no_annotation_takes_a_pod_out_of_the_mirror(rest):
    pod = workloads.pod("web")
    text = '{"replicaSet": "a", "replicaSetUid": "b", "ready": 1, ' + rest + "}"
    pod["metadata"]["annotations"] = {"tidepack.dev/detached": text}
    assert mirrored(Kind.POD, read_pod(pod))[Kind.POD].detached is None


@pytest.mark.parametrize("unknown", [b"\xa1\xff", b"\x81\x80\x01", b"\x82\x01\x01\xa1a\x01"], ids=range(3))
def test_a_record_with_a_damaged_unknown_field_can_still_be_changed(unknown):
    stored, codec = b"\x82\xa5since\x01\xa5later" + unknown, Codec()
    old = codec.decode(Kind.TIMER, "k", stored)
    compared, written = codec.encode(Change(Kind.TIMER, "k", old, Timer(2)))
    assert compared == stored and msgspec.msgpack.decode(written, type=Timer) == Timer(2)


@pytest.mark.parametrize("schedule", ["@daily", "0 0 ? * *"])
def test_the_simulator_takes_every_schedule_that_a_pool_does(schedule):
    budgets = [{"nodes": "1", "schedule": schedule, "duration": "24h"}]
    objects = [workloads.pool(disruption={"budgets": budgets}), workloads.deployment("web", 1)]
    made = played(objects, [Event(20, scale="web", replicas=0)], 60, timings={"boot_seconds": 1})
    assert made.judge.violations == [] and len(made.cluster.ec2.machines) == 1 and not made.cluster.ec2.running
