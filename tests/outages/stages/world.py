"""All that these tests know of the simulator: things to do to a cluster, and what can be seen from outside."""

import math
from dataclasses import replace as with_ports
from typing import NamedTuple

import msgspec
import pytest
from msgspec.structs import replace

from benchmarks import workloads
from tests.outages.stages.cloud import FaultyCloud
from tests.outages.stages.driver import Driver
from tests.simulation.support import pdb
from tests.stages.rig import CATALOG, S, make_cluster
from tidepack.adapters.aws.notices import read_notice
from tidepack.manifests.common import timestamp
from tidepack.manifests.files.catalog import make_catalog
from tidepack.ports.cloud import InstanceState
from tidepack.reports.explain import explain_node
from tidepack.simulation.apiserver.pods import is_ready, labels_of, node_of, with_condition
from tidepack.simulation.apiserver.storage import StatusError, is_deleting, key_of, merged
from tidepack.simulation.controllers.nodes import NOT_READY, UNREACHABLE

MINUTE, HOUR = 60, 3600
ON_REDIS = pytest.mark.usefixtures("shared_redis")  # for a test that reads, damages or empties the store
WHOLE_NODE = "1500m"  # of CPU: a node of these pools holds one such pod
_CATALOG = make_catalog([replace(kind, spot_prices=dict.fromkeys(kind.zones, 0.04)) for kind in CATALOG.types])
_START_SECONDS = 3  # from a pod's bind to its readiness
_STAYING = [{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in (NOT_READY, UNREACHABLE)]
_EVENT_TYPES = {
    "maintenance": ("aws.health", "AWS Health Event"),
    "spot warning": ("aws.ec2", "EC2 Spot Instance Interruption Warning"),
    "stopping": ("aws.ec2", "EC2 Instance State-change Notification"),
}


def pool(name="general", *, budget="10%", consolidate=False, capacity_type="on-demand", **template):
    requirements = [
        workloads.requirement("node.kubernetes.io/instance-type", S),
        workloads.requirement("karpenter.sh/capacity-type", capacity_type),
    ]
    disruption = {"consolidateAfter": "0s" if consolidate else "Never", "budgets": [{"nodes": budget}]}
    made = workloads.pool(name, requirements, disruption=disruption)
    made["spec"]["template"]["spec"] |= template
    return made


def app_of(pod):
    return labels_of(pod)["app"]


class Removal(NamedTuple):
    """A pod that tidepack has evicted or deleted."""

    time: float
    app: str
    node: str
    how: str


class Termination(NamedTuple):
    time: float
    node: str
    killed: list  # the pods that still ran there, within their grace period or with none begun


class World:
    """Nodes are named by their Node's name, whether or not it has registered. Apps are Deployments.

    Pods use their whole grace period, and tolerate a node that is NotReady, so that only tidepack removes them.
    """

    def __init__(self, redis, *pools, **settings):
        self._cluster = cluster = make_cluster(_CATALOG, boot_seconds=10, node_ready_seconds=8)
        self._clock, self._api, self._kubelets = cluster.clock, cluster.api, cluster.kubelets
        self._rig = Driver(redis, cluster, self._handle, **settings)
        self._ec2 = FaultyCloud(self._rig.context.cloud, self._terminating)
        self._rig.context = with_ports(self._rig.context, cloud=self._ec2)
        self._refusals, self._broken, self._seen = [], {}, 0
        self._api.pod_webhooks.append(self._admit)
        self._kubelets.start_seconds = lambda pod: (
            math.inf if self._broken.get(app_of(pod)) == "never Ready" else _START_SECONDS
        )
        self._kubelets.stop_seconds = lambda pod: math.inf
        self.redis, self.removals, self.terminations = redis, [], []
        self.fewest_serving = {}  # for each app, since it was deployed or scaled
        self.node_at_first_removal = {}  # each Node as it was when it lost its first pod
        self.tainted_at = {}  # by node and taint key
        self._cluster.load([workloads.node_class(), *(pools or [pool()])])

    # Time

    @property
    def now(self):
        return self._clock.now

    def run(self, seconds):
        self._rig.advance(seconds, lambda: False, self._observe)

    def run_until(self, condition, within, *, longest_stride=math.inf):
        happened = self._rig.advance(within, condition, self._observe, longest_stride)
        assert happened, f"it did not happen within {within} s"

    # What users do

    def deploy(self, app, replicas, cpu=WHOLE_NODE, *, min_available=None, wait=True, **spec):
        self._cluster.load([workloads.deployment(app, replicas, cpu, **spec)])
        if min_available is not None:
            self._cluster.apply(pdb(app, minAvailable=min_available))
        if wait:
            self.run_until(lambda: self.serving(app) == replicas, 2 * MINUTE)
            self.fewest_serving[app] = replicas

    def scale(self, app, replicas):
        self._api["deployments"].patch(f"default/{app}", {"spec": {"replicas": replicas}})

    def label_pods(self, app, labels):
        for pod in self._pods(app):
            self._api.pods.patch(key_of(pod), {"metadata": {"labels": labels}})

    def patch_pool(self, spec, name="general"):
        self._api["nodepools"].patch(name, {"spec": spec})

    def drift(self, name="general"):
        self.patch_pool({"template": {"metadata": {"labels": {"revision": str(int(self.now))}}}}, name)

    def pause(self, what):
        metadata = {"name": "tidepack-brakes", "namespace": "tidepack"}
        self._api["configmaps"].create({"metadata": metadata, "data": {what: "paused"}})

    def resume(self):
        self._api["configmaps"].delete("tidepack/tidepack-brakes")

    def delete_pool(self, name="general", *, orphan=False):
        claims = self._api["nodeclaims"]
        for key, claim in list(claims.items.items()):
            if orphan and claim["metadata"]["ownerReferences"][0]["name"] == name:
                claims.patch(key, {"metadata": {"ownerReferences": None}})
        self._api["nodepools"].delete(name)

    def delete_node(self, node):
        self._api.nodes.delete(node)

    def delete_claim(self, node, *, strip_finalizer=False):
        claims, key = self._api["nodeclaims"], key_of(self.claim(node))
        if strip_finalizer:
            claims.patch(key, {"metadata": {"finalizers": []}})
        claims.delete(key)

    # Faults in the cluster

    def set_ready(self, nodes, ready, *, clock_error=0):
        for node in nodes:
            (self._kubelets.reconnect if ready else self._kubelets.disconnect)(node)
            status = "True" if ready else "Unknown"
            self._api.nodes.patch(node, with_condition(self.node(node), "Ready", status, self.now + clock_error))

    def break_new_pods(self, app, fault):
        """They are "never created" or "never Ready". With None, they work again, and the broken ones are replaced."""
        self._broken[app] = fault
        for pod in [] if fault else [pod for pod in self._pods(app) if not is_ready(pod)]:
            self._api.pods.delete(key_of(pod))

    def never_register(self, zones=workloads.ZONES):
        self._kubelets.boot_seconds = lambda machine: math.inf if machine.instance.zone in zones else 10

    def never_lift_startup_taints(self):
        def forget_them(machine):
            machine.request = replace(machine.request, startup_taints=())  # a kubelet lifts the ones that it knows of
            return 8

        self._kubelets.ready_seconds = forget_them

    def schedule_on_oldest_node(self):
        self._cluster.scheduler.choose = lambda scores: min(scores, key=lambda node: node.name)

    def stop_scheduling(self):
        """Pods are still marked Unschedulable, but the scheduler binds none."""
        self._cluster.scheduler.binds = False

    def refuse(self, matches, code=403, message="denied by the policy no-touching"):
        """As admission would, for each call of which `matches(method, path, body)`. Returns a function that ends it."""

        def hook(*call):
            if matches(*call):
                raise StatusError(code, message)

        self._refusals.append(hook)
        return lambda: self._refusals.remove(hook)

    # Faults in the cloud and in Redis

    def stop_instance(self, node):
        self._cluster.ec2.stop(self.instance_id(node))

    def untag(self, node):
        self._ec2.untagged.add(self.instance_id(node))

    def retag(self, node, **tags):
        machine = self._cluster.ec2.machines[self.instance_id(node)]
        machine.instance = replace(machine.instance, **tags)

    def ec2_reports(self, report, *, also_by_id=False):
        """Every instance is "missing", "stopped" or "gone". With None, EC2 tells the truth again."""

        def wrong(instance):
            return None if report == "missing" else replace(instance, state=InstanceState(report or instance.state))

        self._ec2.listed, self._ec2.looked_up = wrong, wrong if also_by_id else lambda instance: instance

    def select_image(self, image):
        """The class selects it from now on. Instances still boot from the first one, so new nodes are born drifted."""
        self._ec2.resolved = lambda found: replace(found, images=tuple(replace(i, id=image) for i in found.images))

    def send_notice(self, cause, nodes):
        """EventBridge's events for "maintenance", which is one for all, or "spot warning" or "stopping"."""
        ids = [self.instance_id(node) for node in nodes]
        if cause == "maintenance":
            entities = [{"entityValue": name} for name in ids]
            details = [{"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities}]
        else:
            details = [{"instance-id": name, "state": "stopping"} for name in ids]
        source, detail_type = _EVENT_TYPES[cause]
        for number, detail in enumerate(details):
            body = msgspec.json.encode({"source": source, "detail-type": detail_type, "detail": detail})
            notice = read_notice(f"{self.now}-{number}", body.decode())
            self._cluster.ec2.notices[notice.receipt] = notice

    def empty_redis(self):
        self._rig.empty_redis()

    def record_keys(self, kind):
        return [key.decode() for key in self.redis.hkeys(f"{self._rig.store.keys.prefix}records:{kind}")]

    def records(self, kind):
        found = self.redis.hgetall(f"{self._rig.store.keys.prefix}records:{kind}")
        return {key.decode(): msgspec.msgpack.decode(value) for key, value in found.items()}

    def write_record(self, kind, key, value):
        """As another release would: into the kind's hash and the stream of changes. Empty bytes remove the record."""
        prefix = self._rig.store.keys.prefix
        stored = value if isinstance(value, bytes) else msgspec.msgpack.encode(value)
        position = self.redis.hincrby(f"{prefix}meta", "position")
        self.redis.xadd(f"{prefix}changes", {f"{kind} {key}": stored}, id=f"{position}-0")
        if stored:
            self.redis.hset(f"{prefix}records:{kind}", key, stored)
        else:
            self.redis.hdel(f"{prefix}records:{kind}", key)

    def restart_workers(self):
        self._rig.context = with_ports(self._rig.worker(), cloud=self._ec2)

    # What can be seen

    def _pods(self, app):
        return [pod for pod in self._api.pods.items.values() if app_of(pod) == app and not is_deleting(pod)]

    def serving(self, app):
        return sum(is_ready(pod) and node_of(pod) not in self._kubelets.silent for pod in self._pods(app))

    def nodes_of(self, app):
        return sorted({node_of(pod) for pod in self._pods(app)} - {""})

    def node(self, name):
        return self._api.nodes.items.get(name)

    def is_open(self, name):
        node = self.node(name)
        excluded = "node.kubernetes.io/exclude-from-external-load-balancers" in node["metadata"]["labels"]
        return not (node["spec"].get("taints") or node["spec"].get("unschedulable") or excluded)

    def claim(self, node):
        claims, ending = self._api["nodeclaims"].items.values(), f"/{self.instance_id(node)}"
        return next((c for c in claims if c.get("status", {}).get("providerID", "").endswith(ending)), None)

    def instance_id(self, node):
        return next(name for name, machine in self._cluster.ec2.machines.items() if machine.node_name == node)

    def launched(self):
        """Every instance so far, with its `zone` and the time at which it was `launched`."""
        return [machine.instance for machine in self._cluster.ec2.machines.values()]

    def alive(self):
        """The nodes whose instances have not been terminated."""
        return [machine.node_name for machine in self._cluster.ec2.machines.values() if not machine.terminated]

    def killed(self):
        return [pod for termination in self.terminations for pod in termination.killed]

    def events(self, reason=None, *, kind=None):
        """Their messages."""
        posted = (e for e in self._rig.objects("events") if kind in (None, e["involvedObject"]["kind"]))
        return [event["message"] for event in posted if reason in (None, event["reason"])]

    def warnings(self):
        return [event["message"] for event in self._rig.objects("events") if event["type"] == "Warning"]

    def metric(self, name):
        """Summed over its labels."""
        values = self._rig.stored_metrics() | self._rig.metrics
        return sum(value for key, value in values.items() if key.partition("|")[0] == name)

    def kept_because(self, node):
        return explain_node(self._rig.state, node).kept_because

    # The records behind that

    def _admit(self, pod):
        if self._broken.get(app_of(pod)) == "never created":
            raise StatusError(403, "exceeded quota")
        return merged(pod, {"spec": {"tolerations": pod["spec"].get("tolerations", []) + _STAYING}})

    def _handle(self, method, path, body, query):
        for refusal in self._refusals:
            refusal(method, path, body)
        evicting = path.endswith("/eviction")
        pod = self._api.pods.items.get(f"default/{path.removesuffix('/eviction').rpartition('/')[2]}")
        reply = self._cluster.handle(method, path, body, query)
        if pod and not is_deleting(pod) and (evicting or method == "DELETE"):
            self.removals.append(Removal(self.now, app_of(pod), node_of(pod), "evicted" if evicting else "deleted"))
            self.node_at_first_removal.setdefault(node_of(pod), self.node(node_of(pod)))
        return reply

    def _terminating(self, instance_id):
        if not (machine := self._cluster.ec2.machines[instance_id]).terminated:
            node = machine.node_name
            running = [] if node in self._kubelets.silent else self._api.pods_on[node].values()
            ends = {pod["metadata"]["name"]: timestamp(pod["metadata"].get("deletionTimestamp")) for pod in running}
            killed = [name for name, end in ends.items() if (end or math.inf) > self.now]
            self.terminations.append(Termination(self.now, node, killed))

    def _observe(self):
        if self._seen != (state := (self._api.version, len(self._kubelets.silent))):
            self._seen = state
            self.fewest_serving = {app: min(n, self.serving(app)) for app, n in self.fewest_serving.items()}
            for node in self._api.nodes.items.values():
                for taint in node["spec"].get("taints", ()):
                    self.tainted_at.setdefault((node["metadata"]["name"], taint["key"]), self.now)
