"""Karpenter's stand-in, a watch on every workload's Ready pods, and a user's laptop, on a real control plane."""

import json
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import yaml

from tests.harness import samples
from tests.harness.api import ApiError
from tests.harness.judge import PODS, is_ready, is_workload
from tests.harness.system import ROOT, TIDEPACK
from tests.migration.other_side import POOL_LABEL, OtherSide
from tests.outages.neighbours import KARPENTER_POOLS, karpenter_crd, karpenter_lease

_TYPE, _CPU = "m5.4xlarge", 16


@contextmanager
def running_karpenter(system, pool):
    """Yields the controller. Its `ended` are the instances that it has terminated itself."""
    api, aws, instances, stopped = system.api, system.aws, {}, threading.Event()
    labels = {POOL_LABEL: pool["metadata"]["name"], "karpenter.sh/capacity-type": "on-demand"}

    image = samples.al2023(aws)

    def launch(zone):
        with aws.lock:
            instance = aws.create_instance(labels, _TYPE, zone, user_data=samples.nodeadm(aws, labels))
            aws.update_instance(instance.id, image=image)
        instances[instance.private_dns_name] = instance.id
        return instance.private_dns_name

    def terminate(name):
        other.ended.add(instances[name])
        aws.terminate(instances[name])
        api.delete(f"/api/v1/nodes/{name}")

    def control():
        while not stopped.wait(1):
            with suppress(ApiError):
                limits = api.get(f"{KARPENTER_POOLS}/{labels[POOL_LABEL]}")["spec"].get("limits", {})
                other.step(time.monotonic(), limits, system.judge.nodes().values(), system.judge.pods())

    other, controller = OtherSide(launch, terminate, _CPU), threading.Thread(target=control, daemon=True)
    other.ended = set()
    with ExitStack() as stack:
        stack.enter_context(karpenter_crd(api))
        stack.enter_context(karpenter_lease(api))
        api.apply(pool)
        controller.start()
        stack.callback(controller.join)
        stack.callback(stopped.set)
        yield other


class Availability:
    """By workload, the pods that were made since `reset`, and the fewest that were Ready at any moment."""

    def __init__(self, api):
        self._ready, self._known, self._lock = {}, set(), threading.Lock()
        self.made, self.fewest = Counter(), {}
        self.watch = api.watch(PODS, self._pod)

    def _pod(self, change, pod):
        if not is_workload(pod):
            return
        app, uid = pod["metadata"]["labels"]["app"], pod["metadata"]["uid"]
        with self._lock:
            self.made[app] += uid not in self._known
            self._known.add(uid)
            ready = self._ready.setdefault(app, set())
            (ready.add if change != "DELETED" and is_ready(pod) else ready.discard)(uid)
            self.fewest[app] = min(self.fewest.get(app, 0), len(ready))

    def ready(self):
        with self._lock:
            return {app: len(uids) for app, uids in self._ready.items()}

    def reset(self):
        self.made, self.fewest = Counter(), self.ready()


class Laptop:
    """It has a kubeconfig with the documented role, and neither Redis, settings nor AWS credentials."""

    def __init__(self, system):
        role = yaml.safe_load((ROOT / "config/migrate-role.yaml").read_text())
        account = {"kind": "ServiceAccount", "name": "operator", "namespace": "default"}
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role["metadata"]["name"]}
        binding = {"apiVersion": role["apiVersion"], "kind": "ClusterRoleBinding", "metadata": role["metadata"]}
        system.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}})
        system.api.apply([role, binding | {"roleRef": reference, "subjects": [account]}])
        kubeconfig = system.plane.kubeconfig_for("default", "operator")
        self._env = {"KUBECONFIG": str(kubeconfig), "HOME": str(system.directory), "LANG": "C.UTF-8"}
        self.log = system.directory / "laptop.txt"

    @contextmanager
    def started(self, *arguments):
        """The command is killed with SIGKILL at the end of the block."""
        with self.log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            with subprocess.Popen([*TIDEPACK, "migrate", *arguments], env=self._env, text=True, **streams) as process:
                try:
                    yield process
                finally:
                    process.kill()

    def migrate(self, *arguments):
        with self.started(*arguments, "-o", "json") as process:
            output, _ = process.communicate()
        assert process.returncode == 0, self.log.read_text()[-3000:]
        return json.loads(output)["pools"][0]
