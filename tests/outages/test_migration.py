"""300 pods under PDBs go from Karpenter's stand-in to tidepack and back, with a kill -9 in the middle of each way.

`MIGRATION_WORKLOAD=FILE` takes the Deployments, DaemonSets and pool of another JSON List.
"""

import json
import math
import os
from pathlib import Path

import pytest
import yaml

from benchmarks import workloads
from tests.harness.ec2 import StrictAws
from tests.harness.process import wait_for
from tests.harness.system import System
from tests.migration.live import Availability, Laptop, running_karpenter
from tests.migration.other_side import marks_of, pdbs_for
from tests.outages.neighbours import KARPENTER_POOLS, karpenter_pool
from tests.sandbox.account import REGION_CATALOG

pytestmark = pytest.mark.timeout(3600)
SETTINGS = {"minNodeAgeSeconds": 60, "disruptionSeconds": 10, "reapSeconds": 10, "removalWindowSeconds": 20}
LIMITS = {"cpu": "400"}


def load():
    path = os.environ.get("MIGRATION_WORKLOAD")
    objects = json.loads(Path(path).read_text())["items"] if path else workloads.services(300)
    requirements = next(o for o in objects if o["kind"] == "NodePool")["spec"]["template"]["spec"]["requirements"]
    return requirements, [found for found in objects if found["kind"] in ("Deployment", "DaemonSet")]


def fresh_cost(system, objects):
    (manifests := system.directory / "fresh.yaml").write_text(yaml.safe_dump_all(objects))
    planned = system.cli("plan", "-f", manifests, "--catalog", REGION_CATALOG, "-o", "json")
    return json.loads(planned.stdout)["hourlyCost"]


def killed_halfway(system, laptop, availability, *arguments):
    """The command and all of tidepack's processes are killed, and Redis is emptied."""
    total = sum(availability.ready().values())
    with laptop.started("--yes", *arguments) as command:
        wait_for(lambda: availability.made.total() > total / 3 or command.poll() is not None, 600, "moved pods")
        assert command.poll() is None, laptop.log.read_text()
    system.restart()
    system.redis.client.flushall()
    return laptop.migrate("--yes", *arguments)


def test_there_and_back(tmp_path):
    requirements, apps = load()
    replicas = {o["metadata"]["name"]: o["spec"]["replicas"] for o in apps if o["kind"] == "Deployment"}
    ours = [workloads.node_class(), workloads.pool("general", requirements, disruption={"budgets": [{"nodes": "34%"}]})]
    theirs = karpenter_pool("general", requirements, limits=LIMITS)

    def assert_moved_once():
        wait_for(lambda: availability.ready() == replicas, 120, "every pod to be Ready")
        assert availability.made == replicas
        assert {
            app: n for app, n in availability.fewest.items() if n < replicas[app] - math.ceil(replicas[app] / 4)
        } == {}

    with StrictAws(catalog=REGION_CATALOG) as aws, System(tmp_path, aws, settings=SETTINGS, qps=200) as system:
        api, judge, laptop, availability = system.api, system.judge, Laptop(system), Availability(system.api)
        with running_karpenter(system, theirs) as karpenter:
            api.apply([*apps, *pdbs_for(apps, maxUnavailable="25%")])
            wait_for(lambda: availability.ready() == replicas, 400, "Karpenter to serve every pod", 0.5)
            api.apply(ours)
            wait_for(lambda: api.get(api.path_of(ours[1])).get("status", {}).get("conditions"), 120, "our pool", 0.5)
            availability.reset()
            bought, before = karpenter.launched, sum(instance.price for instance in aws.instances("running"))
            assert judge.ours() == []

            assert killed_halfway(system, laptop, availability)["phase"] == "Done"
            wait_for(lambda: not karpenter.owned, 120, "Karpenter to remove its empty nodes")
            assert_moved_once()
            fresh = fresh_cost(system, [*ours, *apps])
            print(f"before ${before:.3f}/h, after ${judge.cost():.3f}/h, fresh ${fresh:.3f}/h", flush=True)
            assert judge.cost() <= 1.03 * fresh
            assert karpenter.launched == bought
            wait_for(lambda: not any(map(marks_of, judge.nodes().values())), 60, "every node to be open")

            availability.reset()
            launched = len(judge.ours())
            assert killed_halfway(system, laptop, availability, "--back")["phase"] == "Done"
            assert_moved_once()
            assert (judge.ours("running"), len(judge.ours())) == ([], launched)
            assert api.get(f"{KARPENTER_POOLS}/general")["spec"]["limits"] == LIMITS
            assert not any(map(marks_of, judge.nodes().values()))
            others = [instance for instance in aws.instances() if "tidepack.dev/attempt" not in instance.tags]
            assert {instance.id for instance in others if instance.state != "running"} == karpenter.ended
        availability.watch.stop()
        assert judge.harm() == []
        assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
