"""Faults in what surrounds tidepack: admission, EC2's listings, clocks, and what others write.

They are generators, like those in `faults`.
"""

import time
import uuid
from contextlib import suppress
from importlib.resources import files
from unittest import mock

import msgspec

from tests.harness.judge import DISRUPTED, PODS, is_workload
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.system import ROLES
from tests.outages import admission, neighbours

_STRIKE_SECONDS = 30  # the longest that a fault waits for tidepack to run into it
_LINGER_SECONDS = 8  # how long it lasts from then on: enough for several more moves, if nothing holds them back
_SKEWS = {"launch": 100, "pack": -100, "beat": -20}
_RECORDS = "tidepack:1:records:"
_SWAP = (files("tidepack.adapters.redis") / "lua/common.lua").read_text() + (
    "if get(ARGV[3], ARGV[4]) == ARGV[5] then put_all({kinds = {ARGV[3]}, keys = {ARGV[4]}, values = {ARGV[6]}}) end"
)


def _linger_after(struck):
    with suppress(TimeoutError):
        wait_for(struck, _STRIKE_SECONDS, interval=0.2)
    time.sleep(_LINGER_SECONDS)


def _a_node_is_tainted(system):
    return any(t["key"] == DISRUPTED for node in system.judge.nodes().values() for t in node["spec"].get("taints", ()))


def pod_creation_down(system, rng):
    evicted = len(system.judge.evicted)
    with admission.pod_creation_down(system.api, {}):
        yield
        _linger_after(lambda: len(system.judge.evicted) > evicted)
    time.sleep(1)
    # A ReplicaSet backs off for as long as it has failed, which is no part of tidepack's recovery.
    for found in system.api.list("/apis/apps/v1/namespaces/default/replicasets"):
        path = f"/apis/apps/v1/namespaces/default/replicasets/{found['metadata']['name']}"
        system.api.patch(path, {"metadata": {"annotations": {"retry": str(uuid.uuid4())}}})


def evictions_refused(system, rng):
    app = rng.choice(sorted({pod["metadata"]["labels"]["app"] for pod in system.judge.pods()}))
    with admission.evictions_refused(system.api, app):
        yield
        _linger_after(lambda: _a_node_is_tainted(system))


def taints_refused(system, rng):
    with admission.taint_refused(system.api, {}, DISRUPTED):
        yield
        time.sleep(_LINGER_SECONDS)


def empty_listing_while_nodes_are_not_ready(system, rng):
    """Two signs of death at once, and both are false."""
    yield
    aws, kubelets = system.aws, system.kubelets
    nodes = system.judge.nodes()
    blipped = {i.id: kubelets.nodes[i.id] for i in aws.instances("running") if kubelets.nodes.get(i.id) in nodes}
    describe = aws.machines.describe_instances

    def empty(params):
        return describe(params) if params.get("InstanceIds") else {"Reservations": []}

    def set_ready(ready):
        for instance in blipped:
            with suppress(KeyError):  # Its Node has gone.
                kubelets.set_ready(instance, ready)

    set_ready(False)
    with mock.patch.object(aws.machines, "describe_instances", empty):
        time.sleep(3 * system.settings["reapSeconds"])
    set_ready(True)
    # The harness's judge looks only for ready pods on a terminated instance, and these were not ready.
    for _ in range(10):
        ended = {blipped[instance.id] for instance in aws.instances("terminated") if instance.id in blipped}
        system.problems += [
            f"{pod['spec']['nodeName']} was terminated under pod {pod['metadata']['name']} after an empty listing"
            for pod in system.api.list(PODS)
            if is_workload(pod) and pod["spec"].get("nodeName") in ended and "deletionTimestamp" not in pod["metadata"]
        ]
        time.sleep(0.3)


def skewed_clocks(system, rng):
    for role, seconds in _SKEWS.items():
        system.kill(role)
        system.start(role, f"--skew={seconds}", *ROLES[role])
    yield
    time.sleep(_STRIKE_SECONDS / 2 + _LINGER_SECONDS)
    for role in _SKEWS:
        system.kill(role)
        system.start(role, *ROLES[role])


def _rewrite(system, kind, key, old, new):
    """As another process would: by compare-and-set, and with an entry in the stream of changes."""
    system.redis.client.eval(_SWAP, 0, "tidepack:1:", 50_000, kind, key, old, new)


def _await_tickets(system):
    with suppress(TimeoutError):
        wait_for(lambda: system.redis.client.exists(_RECORDS + "ticket"), _STRIKE_SECONDS)


def records_of_a_newer_release(system, rng):
    yield
    _await_tickets(system)
    for _ in range(30):
        time.sleep(0.2)
        for kind in ("ticket", "batch", "planned", "move"):
            for key, value in system.redis.client.hgetall(_RECORDS + kind).items():
                if "added_later" not in (record := msgspec.msgpack.decode(value)):
                    _rewrite(system, kind, key, value, msgspec.msgpack.encode(record | {"added_later": 1}))


def undecodable_records(system, rng):
    """One record of each kind is cut short, as soon as there is one."""
    yield
    _await_tickets(system)
    kinds = ["ticket", "move", "pod", "node"]
    for _ in range(30):
        time.sleep(0.2)
        for kind in list(kinds):
            if records := sorted(system.redis.client.hgetall(_RECORDS + kind).items()):
                key, value = rng.choice(records)
                _rewrite(system, kind, key, value, value[: len(value) // 2])
                kinds.remove(kind)


def foreign_instances(system, rng):
    foreign = {neighbours.foreign_instance(system.aws, identified=identified).id for identified in (True, False)}
    yield
    time.sleep(_LINGER_SECONDS)
    running = {instance.id for instance in system.aws.instances("running")}
    system.problems += [f"the foreign instance {instance} was terminated" for instance in foreign - running]
    for instance in foreign:
        system.aws.terminate(instance)


def zone_never_registers(system, rng):
    """It is the zone of the next instance, and it stays broken until one of its instances has been given up."""
    usual, duds = system.kubelets.behaviour, []

    def behaviour(instance):
        if neighbours.is_foreign(instance) or (duds and instance.zone != duds[0].zone):
            return usual(instance)
        duds.append(instance)
        return Boot(never_registers=True)

    system.kubelets.behaviour = behaviour
    yield
    _linger_after(lambda: duds and duds[0].id in {instance.id for instance in system.aws.instances("terminated")})
    system.kubelets.behaviour = usual


def dead_foreign_crd(system, rng):
    with neighbours.karpenter_crd(system.api), neighbours.dead_conversion_webhook(system.api):
        system.restart("watcher")
        time.sleep(system.settings["leaseSeconds"] + 1)  # Until then, workers trust what the last watcher wrote.
        launched = len(system.aws.instances())
        yield
        try:
            wait_for(lambda: len(system.aws.instances()) > launched, 2 * _STRIKE_SECONDS, "a launch beside a dead CRD")
        except TimeoutError as error:
            system.problems.append(str(error))


# These need evictions to bite, or nodes that have pods.
DRIFT = {
    "a webhook on pod creation is down": pod_creation_down,
    "evictions are refused": evictions_refused,
    "taints are refused": taints_refused,
    "an empty listing while nodes are NotReady": empty_listing_while_nodes_are_not_ready,
}
# These can strike in a drift or in a scale-up.
LAUNCHING = {
    "skewed clocks": skewed_clocks,
    "records of a newer release": records_of_a_newer_release,
    "undecodable records": undecodable_records,
    "foreign instances": foreign_instances,
    "a dead foreign CRD": dead_foreign_crd,
}
SCALE_UP = {"a zone never registers": zone_never_registers}
