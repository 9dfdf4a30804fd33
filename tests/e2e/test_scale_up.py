import json
import random

from benchmarks import workloads
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.system import System


def test_pending_pods_become_running_pods_and_only_the_dud_is_replaced(tmp_path, aws):
    rng = random.Random(1)
    objects = [*workloads.services(300, seed=1), workloads.daemon_set("untolerating", "50m", "64Mi")]
    deployments = [found for found in objects if found["kind"] == "Deployment"]

    def boot(instance):
        return Boot(rng.uniform(0, 2), rng.uniform(0, 3), never_ready=instance.index == aws.instances()[0].index + 1)

    with System(tmp_path, aws, settings={"initializationTimeoutSeconds": 15}) as system:
        system.kubelets.behaviour = boot
        system.api.apply(objects)
        system.await_pods(300, timeout=150)
        # Its pods are planned again at once, but the dud itself gives other controllers their notice first.
        wait_for(lambda: aws.instances("terminated"), 60, "the dud's end")

        assert system.verdict() == []
        assert {c["id"] for c in system.confirmations} == {pod["metadata"]["uid"] for pod in system.judge.pods()}
        assert [instance.index for instance in aws.instances("terminated")] == [aws.instances()[1].index]
        subjects = [event["involvedObject"]["kind"] for event in system.events("NeverInitialized")]
        assert sorted(subjects) == ["Node", "NodeClaim"]
        for deployment in deployments:
            spreads = deployment["spec"]["template"]["spec"].get("topologySpreadConstraints", [])
            if spreads and spreads[0]["whenUnsatisfiable"] == "DoNotSchedule":
                zones = system.judge.zones_of(deployment["metadata"]["name"])
                assert max(zones.values()) - min(zones[zone] for zone in workloads.ZONES) <= 1, deployment["metadata"]
        agents = system.api.list("/api/v1/namespaces/kube-system/pods", labelSelector="app=untolerating")
        assert {pod["spec"].get("nodeName") for pod in agents} >= {
            pod["spec"]["nodeName"] for pod in system.judge.pods()
        }
        printed = system.cli("events", "--no-follow", "-o", "json").stdout.splitlines()
        assert [json.loads(line) for line in printed] == json.loads(json.dumps(system.confirmations))
