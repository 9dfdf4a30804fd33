"""Runs one build through a scene that fills every report and metric, and reads them from outside."""

import csv
import json
from contextlib import ExitStack, suppress

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from benchmarks.workloads import PREFERRED, ZONE, requirement
from tests.harness.process import free_port, wait_for
from tests.harness.system import ROLES, System
from tests.upgrade.compare import empty_lists, shape
from tests.upgrade.surfaces import TYPE, report
from tests.upgrade.work import Consolidation

SETTINGS = {"minNodeAgeSeconds": 0, "interruptionQueue": ""}


def live_reports(build, folder, aws, expected=None):
    """Returns facts. Some series take a sweep or two to appear, so it waits a while for the `expected` ones."""
    aws.reset()
    port = free_port()
    settings = SETTINGS | {"metricsPort": port}
    with (
        System(folder, aws, settings=settings, roles={}, crds=False, program=build.program) as system,
        ExitStack() as cleanup,
    ):

        def ask(name, *arguments, parse=json.loads):
            return report(name, build.run(*arguments, env=system.env()), parse)

        build.output("crds", "--apply", env=system.env())
        for role, arguments in ROLES.items():
            system.start(role, *arguments)
        moves = [Consolidation(system, name) for name in ("finished", "held")]
        for move in moves:
            cleanup.callback(move.lane.close)
        pod = _set_the_scene(system, *moves)

        facts = ask("explain bound pod", "explain", "pod", pod["metadata"]["name"], "-o", "json")
        facts |= ask("explain waiting pod", "explain", "pod", "too-large", "-o", "json")
        facts |= ask("explain node", "explain", "node", pod["spec"]["nodeName"], "-o", "json")
        facts |= ask("events", "events", "--no-follow", "-o", "json", parse=_lines)
        facts |= ask("doctor", "doctor", "-o", "json")
        facts |= ask("catalog", "catalog", parse=lambda text: list(csv.DictReader(text.splitlines())))
        for plural in ("nodepools", "nodeclaims"):  # A node class's status has keys that hold random image ids.
            found = system.api.list(f"/apis/tidepack.dev/v1/{plural}")
            facts |= shape([item.get("status") for item in found], f"the status of {plural}")

        # A window stays open only with a long idle time, and a task fails only while AWS refuses it.
        system.configure(batchIdleSeconds=3600, batchMaxSeconds=3600)
        system.terminate("launch")
        system.start("launch")
        aws.forbid.add("ec2:DescribeInstances")
        system.api.apply(workloads.pod("in-a-window", nodeSelector={ZONE: "us-east-1c"}))

        def complete():
            facts.update(ask("status", "status", "-o", "json"), _metrics(port))
            if expected:
                return facts >= expected
            return not unsampled(facts) and not any(path.startswith("status.") for path in empty_lists(facts))

        with suppress(TimeoutError):  # The caller says what is missing.
            wait_for(complete, 30)
        return facts


def _set_the_scene(system, finished, held):
    """Returns a pod that was relaxed, and bound after a capacity error."""
    by_pool = {move.name: move.boot for move in (finished, held)}
    system.kubelets.behaviour = lambda instance: by_pool.get(instance.tags["tidepack.dev/nodepool"], lambda: None)()
    system.aws.set_capacity(0, type="c5.large")
    on_demand = requirement("karpenter.sh/capacity-type", "on-demand")
    rules = [on_demand, requirement(TYPE, "r5.large", "r6i.large")]
    wish = {"weight": 1, "preference": {"matchExpressions": [requirement(ZONE, "moon-1a")]}}
    invalid = workloads.pool("invalid", disruption={"budgets": [{"nodes": "1", "schedule": "never", "duration": "1h"}]})
    system.api.apply(
        [
            workloads.node_class(),
            workloads.pool(requirements=rules, limits={"cpu": 99}, disruption={"consolidateAfter": "Never"}),
            workloads.pool("sold-out", [on_demand, requirement(TYPE, "c5.large")], weight=10),
            invalid,
            workloads.pod("relaxed", nodeSelector={ZONE: "us-east-1a"}, affinity={"nodeAffinity": {PREFERRED: [wish]}}),
            workloads.pod("too-large", "900"),
        ]
    )
    for move in (finished, held):
        move.create()
    for move in (finished, held):
        move.await_created()
        move.begin()
    finished.resume()
    finished.await_done()
    held.await_half_way()
    wait_for(lambda: any(found["pod"] == "default/relaxed" for found in system.confirmations), 60, "the relaxed pod")
    return system.api.get("/api/v1/namespaces/default/pods/relaxed")


def _lines(text):
    return [json.loads(line) for line in text.splitlines()]


def _metrics(port):
    facts = set()
    for family in text_string_to_metric_families(
        urllib3.request("GET", f"http://127.0.0.1:{port}/metrics").data.decode()
    ):
        facts.add(f"metric {family.name} is a {family.type}")
        for sample in family.samples:
            facts |= {f"metric {family.name} has samples", f"metric {family.name} has the series {sample.name}"}
            facts |= {f"metric {family.name} has the label {label}" for label in sample.labels}
    return facts


def unsampled(facts):
    """The metrics without a sample, whose labels are therefore unknown."""
    names = {fact.split()[1] for fact in facts if fact.startswith("metric ")}
    return sorted(name for name in names if f"metric {name} has samples" not in facts)
