"""The `tidepack` command with trip wires. A test arms one by making a file in the folder `wires` of its home."""

import os
import random
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.outages.skewed import skew_clock
from tidepack.adapters.aws.cloud import AwsCloud
from tidepack.adapters.kube.client import Client, ExpiredError, Reply
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.kube.curl import CurlClient
from tidepack.adapters.kube.election import Election
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.stages.tasks import Task
from tidepack_workers import cli
from tidepack_workers.broker import CeleryQueue

WIRES = Path.home() / "wires"
# Each is an effect whose record, or whose follow-up task, comes only afterwards.
EFFECTS = {
    "commit": (RedisStore, "commit"),
    "create_claim": (KubeCluster, "create_claim"),
    "launch": (AwsCloud, "launch"),
    "patch_node": (KubeCluster, "patch_node"),
    "bind": (KubeCluster, "bind"),
    "evict": (KubeCluster, "evict"),
    "terminate": (AwsCloud, "terminate"),
}


def armed(name):
    return (WIRES / name).exists()


def tripped(name):
    """True for one process only. The file that it leaves holds that process's id."""
    with suppress(FileNotFoundError):
        (WIRES / name).rename(WIRES / f"{name}.tripped")
        (WIRES / f"{name}.tripped").write_text(str(os.getpid()))
        return True
    return False


def wrap(owner, name, wrapper):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def after_effect(effect):
    def wrapper(original, *args, **kwargs):
        result = original(*args, **kwargs)
        if effect != "commit" or any(change.kind is Kind.PLANNED for change in args[2]):
            for verb, number in (("kill", signal.SIGKILL), ("freeze", signal.SIGSTOP)):
                if tripped(f"{verb}-{effect}"):
                    os.kill(os.getpid(), number)
        return result

    return wrapper


def mangled_send(original, queue, task, *ids, delay=0):
    draw = random.random() if armed("mangle") else 1
    if armed("drop") and task in (Task.PACK, Task.LAUNCH) and tripped("drop"):
        return
    for _ in range(0 if draw < 0.3 else 3 if draw < 0.6 else 1):
        original(queue, task, *ids, delay=delay + (random.uniform(0, 2) if 0.45 < draw < 0.8 else 0))


def api_fails():
    return armed("api-errors") and random.random() < 0.3


def refusing_exchange(original, client, requests):
    passed = {number: request for number, request in enumerate(requests) if not api_fails()}
    replies = dict(zip(passed, original(client, list(passed.values())), strict=True))
    return [replies.get(number, Reply(429, b'{"message": "injected"}')) for number in range(len(requests))]


def refusing_watch(original, client, path, quiet_seconds, **query):
    if api_fails():
        raise ExpiredError("injected")
    # Short watches, so that they are opened again, and can be refused, while the fault lasts.
    return original(client, path, quiet_seconds, **query | {"timeoutSeconds": 5})


def poisoned_prepare(original, planner, snapshot, pods):
    pods = list(pods)
    if any("poison" in pod.shape.labels and not pod.node for pod in pods):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(planner, snapshot, pods)


def main():
    if sys.argv[1].startswith("--skew="):
        skew_clock(float(sys.argv.pop(1).removeprefix("--skew=")))
    for effect, (owner, name) in EFFECTS.items():
        wrap(owner, name, after_effect(effect))
    wrap(CeleryQueue, "send", mangled_send)
    wrap(Client, "exchange", refusing_exchange)
    wrap(CurlClient, "exchange", refusing_exchange)
    wrap(Client, "watch", refusing_watch)
    wrap(Planner, "prepare", poisoned_prepare)
    leading, sweep = Election.leading.fget, Task.SWEEP.stage
    Election.leading = property(lambda election: armed("two-leaders") or leading(election))
    Task.SWEEP.stage = lambda context: "" if armed("no-sweep") else sweep(context)
    cli.main()


if __name__ == "__main__":
    main()
