"""The stage rig, with boto3 and the EC2 double as its cloud. The simulator boots the double's instances."""

from collections import Counter
from dataclasses import replace

import msgspec

from benchmarks import workloads
from tests.adapters.aws.support import adapter
from tests.stages.rig import Rig, make_cluster
from tidepack.adapters.aws import ZONAL_LABELS
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.simulation.apiserver.pods import node_of
from tidepack.simulation.cloud.ec2 import FleetRequest, Machine
from tidepack.stages.tasks import Task

TYPES = ("m5.large", "m5.xlarge", "m5.2xlarge", "c5.large", "g4dn.xlarge", "g4dn.2xlarge")
CATALOG = make_catalog([kind for kind in read_catalog(None).types if kind.name in TYPES])
TYPE, CAPACITY = "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type"


def pool(*types, name="general", capacity=("on-demand",), **spec):
    requirements = [workloads.requirement(TYPE, *types or TYPES[:3]), workloads.requirement(CAPACITY, *capacity)]
    return workloads.pool(name, requirements, **spec)


def aws_node(**env):
    made = workloads.daemon_set("aws-node", "25m", labels={"k8s-app": "aws-node"}, hostNetwork=True)
    env = {"AWS_MANAGE_ENIS_NON_SCHEDULABLE": "true"} | env
    variables = [{"name": name, "value": value} for name, value in env.items()]
    made["spec"]["template"]["spec"]["containers"][0] |= {"name": "aws-node", "env": variables}
    made["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    return made


def host_daemons():
    """A node's pod limit counts on these two taking no address."""
    return aws_node(), workloads.daemon_set("kube-proxy", "25m", hostNetwork=True)


class Cloud:
    def __init__(self, real, simulated, ec2, requests):
        self._real, self._simulated, self._ec2, self._requests = real, simulated, ec2, requests

    def __getattr__(self, name):
        return getattr(self._real, name)

    def prepare(self, fleet):
        request = self._real.prepare(fleet)
        self._requests[request] = msgspec.json.decode(self._simulated.prepare(fleet), type=FleetRequest)
        return request

    def launch(self, request):
        answer, boot = self._real.launch(request), self._requests[request]
        for instance, claim in zip(answer.instances, boot.claims, strict=False):
            if instance.id not in self._ec2.machines:
                option = next(option for option in boot.options if option.instance_type == instance.instance_type)
                machine = Machine(instance, boot, option, claim, 0)
                self._ec2.machines[instance.id] = self._ec2.running[instance.id] = machine
                for observer in self._ec2.observers:
                    observer(machine)
        return answer

    def terminate(self, *ids):
        for instance_id in ids:
            self._ec2.stop(instance_id)
        return self._real.terminate(*ids)


class AccountRig(Rig):
    def __init__(self, redis, aws, **settings):
        self.aws, self._requests = aws, {}
        super().__init__(redis, make_cluster(CATALOG, boot_seconds=0), similar_ignored_labels=ZONAL_LABELS, **settings)

    @classmethod
    def start(cls, redis, aws, *documents, prepare=lambda: None, node_class=None, **settings):
        """`prepare` sets the account up before tidepack first looks at it."""
        aws.reset(TYPES)
        aws.throttling = False  # the rig's seconds pass faster than the double's
        prepare()
        rig = cls(redis, aws, **settings)
        rig.load(workloads.node_class(**node_class or {}), *(documents or [pool()]))
        rig.call(Task.BATCH)
        rig.run()
        return rig

    def worker(self):
        context = super().worker()
        return replace(context, cloud=Cloud(adapter(), context.cloud, self.ec2, self._requests))

    def settle(self, rounds=2):
        """Each round sees the work through, lets the CNI take its addresses, and counts them again."""
        for _ in range(rounds):
            self.run(2)
            self.sweep(2)
            self.without_address()
            self.refresh(after=20)
        self.sweep(2)

    def refresh(self, after=0):
        self.clock.now += after
        self.step()
        self.call(Task.REFRESH)
        self.run(2)

    def without_address(self):
        """How many bound pods the CNI has no address for."""
        pods = Counter(node_of(pod) for pod in self.objects("pods") if not pod["spec"].get("hostNetwork"))
        on = {machine.instance.id: pods[machine.node_name] for machine in self.ec2.running.values()}
        return sum(count - self.aws.cni.run_pods(instance, count) for instance, count in on.items())

    def reasons(self):
        return {assignment.reason for assignment in self.assignments().values() if assignment.reason}

    def fleet_errors(self):
        return [message for _, message in self.events("LaunchFailed")]

    def ready(self, name="default"):
        [condition] = self.api["ec2nodeclasses"].items[name]["status"]["conditions"]
        return condition["status"], condition["message"]
