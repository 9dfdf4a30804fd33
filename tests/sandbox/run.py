"""Starts the sandbox and keeps it up."""

import json
import shlex
import shutil
import sys
import time

from tests.harness.api import ApiError
from tests.harness.control_plane import PROGRAMS
from tests.harness.kubelet import Boot
from tests.harness.process import ExitedEarly, free_port, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.system import TIDEPACK, Stack
from tests.harness.tools import tool
from tests.sandbox.account import OpenAccount
from tests.sandbox.directory import claimed
from tests.sandbox.inputs import read_pools_and_classes, read_settings, read_types
from tidepack.model.base import InputError, printable

QPS = 100
POOLS = "/apis/tidepack.dev/v1/nodepools"
QUEUES = ("control", "pack", "launch", "disrupt")
# The chart's roles, with one process each.
PROFILES = {
    "small": {"controller": ("controller",)},
    "split": {"watcher": ("watcher",), "beat": ("beat",)} | {queue: ("worker", "--queues", queue) for queue in QUEUES},
}


def run(directory, files, catalog, boot_seconds, settings_file=None, fault=None, profile="small"):
    """Returns an exit code if the sandbox fails. Otherwise only KeyboardInterrupt ends it."""
    try:
        _serve(directory.resolve(), files, catalog, boot_seconds, settings_file, fault, PROFILES[profile])
    except InputError as error:
        _tell("error", error)
        return 2
    except (ExitedEarly, TimeoutError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _serve(directory, files, catalog, boot_seconds, settings_file, fault, roles):
    objects, warnings = read_pools_and_classes(files)
    types = read_types(catalog) if catalog else None
    settings = read_settings(settings_file) if settings_file else {}
    if missing := [name for name in PROGRAMS if not tool(name)]:
        raise InputError(f"{missing[0]} is not installed; with micromamba on the path, `make sandbox` installs it")
    for warning in warnings:
        _tell("warning", warning)
    with claimed(directory) as state, OpenAccount(types, fault) as aws:
        port = free_port()
        with Stack(state, aws, settings=settings | {"metricsPort": port}, roles=roles, qps=QPS, redis=_redis) as stack:
            stack.kubelets.behaviour = lambda instance: _boot(stack.api, instance, boot_seconds)
            _apply(stack.api, objects)
            _await_ready(stack)
            _write_command(stack)
            shutil.copy(stack.plane.kubeconfig, directory / "kubeconfig")
            print(f"ready: export KUBECONFIG={shlex.quote(str(directory / 'kubeconfig'))}")
            print(f"kubectl:  {tool('kubectl')}\ntidepack: {state / 'tidepack'}\nlogs:     {state}")
            print(f"metrics:  http://127.0.0.1:{port}/metrics\nCtrl-C stops it and removes its files.", flush=True)
            _report_trouble(stack)


def _redis(directory):
    return RedisServer(directory, "--hz", "2")  # as in the chart


def _tell(level, text):
    print(f"{level}: {printable(str(text))}", file=sys.stderr)


def _apply(api, objects):
    for found in objects:
        try:
            api.apply(found)
        except ApiError as error:
            raise InputError(f"{found['kind']} {found['metadata']['name']} was refused: {error}") from None


def _boot(api, instance, seconds):
    """No agent runs on a node here, so the stand-in lifts the pool's start-up taints."""
    pool = api.find(f"{POOLS}/{instance.tags.get('tidepack.dev/nodepool')}")
    taints = pool["spec"]["template"]["spec"].get("startupTaints", ()) if pool else ()
    return Boot(register_after=seconds, startup_taints=tuple(taint["key"] for taint in taints))


def _await_ready(stack):
    """A pool gets its status after the watcher has listed the cluster and a launch worker has fetched the catalog."""

    def pools_are_ready():
        if len(stack.restarts) > len(PROFILES["split"]):
            log = (stack.directory / f"{stack.restarts[-1]}.log").read_text()
            raise ExitedEarly(f"{stack.restarts[-1]} keeps exiting:\n{log[-2000:]}")
        return all(
            any(c["type"] == "Ready" and c["status"] == "True" for c in pool.get("status", {}).get("conditions", ()))
            for pool in stack.api.list(POOLS)
        )

    def queues():
        workers = json.loads(stack.cli("status", "-o", "json").stdout)["workers"]
        return {queue for name in workers for queue in name.partition("-")[0].split("+")}

    try:
        wait_for(pools_are_ready, 120, "the pools to be ready", 0.5)
    except TimeoutError as error:
        raise TimeoutError(f"{error}:\n{stack.cli('status', check=False).stdout}") from None
    wait_for(lambda: queues() == set(QUEUES), 60, "the workers", 0.5)


def _write_command(stack):
    """`tidepack` with the sandbox's environment and none of the user's, so that it finds no real account."""
    variables = [f"{name}={value}" for name, value in stack.env().items()]
    path = stack.directory / "tidepack"
    path.write_text(f'#!/bin/sh\nexec env -i TERM="$TERM" {shlex.join([*variables, *TIDEPACK])} "$@"\n')
    path.chmod(0o700)


def _report_trouble(stack):
    while True:
        time.sleep(1)
        while stack.restarts:
            name = stack.restarts.pop(0)
            _tell("warning", f"{name} exited and was started again; see {stack.directory / name}.log")
        while stack.kubelets.refused:
            _tell("warning", "instance {} cannot register: {}".format(*stack.kubelets.refused.popitem()))
        while stack.aws.denials:
            _tell("warning", f"the controller policy refused a call: {stack.aws.denials.popitem()[0]}")
        stack.plane.check()
