"""All that these tests know of the simulator: things to do to a cluster, and what can be seen from outside."""

import math
from dataclasses import replace as with_ports
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from benchmarks import workloads
from tests.outages.stages.cloud import FaultyCloud
from tests.outages.stages.cluster import LiveCluster, app_of, is_deleted, is_ready, node_of
from tests.outages.stages.driver import DirectClient, Driver
from tests.stages.rig import CATALOG, Clock, S
from tidepack.adapters.aws.notices import read_notice
from tidepack.adapters.sim.machines import Machines
from tidepack.adapters.sim.objects import StatusError, key_of
from tidepack.manifests.common import timestamp
from tidepack.manifests.files.catalog import make_catalog
from tidepack.ports.cloud import InstanceState
from tidepack.reports.explain import explain_node

MINUTE, HOUR = 60, 3600
WHOLE_NODE = "1500m"  # of CPU: a node of these pools holds one such pod
_CATALOG = make_catalog([replace(kind, spot_prices=dict.fromkeys(kind.zones, 0.04)) for kind in CATALOG.types])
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
    """Nodes are named by their Node's name, whether or not it has registered. Apps are Deployments."""

    def __init__(self, redis, *pools, **settings):
        self._clock = Clock()
        self._machines = Machines(_CATALOG, boot_seconds=20, now=self._clock.time)
        self._cluster = LiveCluster(self._machines)
        self._client = DirectClient(self._cluster)
        self._rig = Driver(redis, self._client, self._cluster, self._clock, **settings)
        self._ec2 = FaultyCloud(self._rig.context.cloud, self._terminating)
        self._rig.context = with_ports(self._rig.context, cloud=self._ec2)
        self._client.hooks.append(self._note_request)
        self._cluster.pods.observers.append(self._note_pod)
        self._request, self._seen = ("", ""), 0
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
            budget = {"selector": {"matchLabels": {"app": app}}, "minAvailable": min_available}
            metadata = {"name": app, "namespace": "default"}
            self._cluster.objects["poddisruptionbudgets"].create({"metadata": metadata, "spec": budget})
        if wait:
            self.run_until(lambda: self.serving(app) == replicas, 2 * MINUTE)
            self.fewest_serving[app] = replicas

    def scale(self, app, replicas):
        self._cluster.workloads["default", f"ReplicaSet/{app}"].replicas = replicas

    def label_pods(self, app, labels):
        for pod in self._pods(app):
            self._cluster.pods.patch(key_of(pod), {"metadata": {"labels": labels}})

    def patch_pool(self, spec, name="general"):
        self._cluster.objects["nodepools"].patch(f"/{name}", {"spec": spec})

    def drift(self, name="general"):
        self.patch_pool({"template": {"metadata": {"labels": {"revision": str(int(self.now))}}}}, name)

    def pause(self, what):
        metadata = {"name": "tidepack-brakes", "namespace": "tidepack"}
        self._cluster.objects["configmaps"].create({"metadata": metadata, "data": {what: "paused"}})

    def resume(self):
        self._cluster.objects["configmaps"].delete("tidepack/tidepack-brakes")

    def delete_pool(self, name="general", *, orphan=False):
        claims = self._cluster.objects["nodeclaims"]
        for key, claim in list(claims.items.items()):
            if orphan and claim["metadata"]["ownerReferences"][0]["name"] == name:
                claims.patch(key, {"metadata": {"ownerReferences": None}})
        self._cluster.objects["nodepools"].delete(f"/{name}")

    def delete_node(self, node):
        self._cluster.nodes.delete(f"/{node}")

    def delete_claim(self, node, *, strip_finalizer=False):
        claims, key = self._cluster.objects["nodeclaims"], key_of(self.claim(node))
        if strip_finalizer:
            claims.patch(key, {"metadata": {"finalizers": []}})
        claims.delete(key)

    # Faults in the cluster

    def set_ready(self, nodes, ready, *, clock_error=0):
        for node in nodes:
            self._cluster.set_ready(node, ready, clock_error)

    def break_new_pods(self, app, fault):
        """They are "never created" or "never Ready". With None, they work again, and the broken ones are replaced."""
        for name, apps in (("never created", self._cluster.never_created), ("never Ready", self._cluster.never_ready)):
            (apps.add if fault == name else apps.discard)(app)
        for pod in [] if fault else [pod for pod in self._pods(app) if not is_ready(pod)]:
            self._cluster.pods.delete(key_of(pod))

    def never_register(self, zones=workloads.ZONES):
        self._cluster.dead_zones = set(zones)

    def never_lift_startup_taints(self):
        self._cluster.stuck_startup_taints = True

    def schedule_on_oldest_node(self):
        self._cluster.prefers_oldest_node = True

    def stop_scheduling(self):
        """Pods are still marked Unschedulable, but the scheduler binds none."""
        self._cluster.binding = False

    def refuse(self, matches, code=403, message="denied by the policy no-touching"):
        """As admission would, for each call of which `matches(method, path, body)`. Returns a function that ends it."""

        def hook(*call):
            if matches(*call):
                raise StatusError(code, message)

        self._client.hooks.insert(0, hook)
        return lambda: self._client.hooks.remove(hook)

    # Faults in the cloud and in Redis

    def stop_instance(self, node):
        self._machines.update(self.instance_id(node), state=InstanceState.STOPPED)

    def untag(self, node):
        self._machines.boxes[self.instance_id(node)].tagged = False

    def retag(self, node, **tags):
        self._machines.update(self.instance_id(node), **tags)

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
            self._machines.notices[notice.receipt] = notice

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
        return [pod for pod in self._cluster.pods.items.values() if app_of(pod) == app and not is_deleted(pod)]

    def serving(self, app):
        return sum(is_ready(pod) and node_of(pod) not in self._cluster.silent for pod in self._pods(app))

    def nodes_of(self, app):
        return sorted({node_of(pod) for pod in self._pods(app)} - {""})

    def node(self, name):
        return self._cluster.nodes.items.get(f"/{name}")

    def is_open(self, name):
        node = self.node(name)
        excluded = "node.kubernetes.io/exclude-from-external-load-balancers" in node["metadata"]["labels"]
        return not (node["spec"].get("taints") or node["spec"].get("unschedulable") or excluded)

    def claim(self, node):
        claims, ending = self._cluster.objects["nodeclaims"].items.values(), f"/{self.instance_id(node)}"
        return next((c for c in claims if c.get("status", {}).get("providerID", "").endswith(ending)), None)

    def instance_id(self, node):
        return next(name for name in self._machines.boxes if self._cluster.node_name(name) == node)

    def launched(self):
        """Every instance so far, with its `zone` and the time at which it was `launched`."""
        return [box.instance for box in self._machines.boxes.values()]

    def alive(self):
        """The nodes whose instances have not been terminated."""
        return [self._cluster.node_name(found.id) for found in self.launched() if found.state is not InstanceState.GONE]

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
        values = self._rig.store.metrics() | self._rig.metrics
        return sum(value for key, value in values.items() if key.partition("|")[0] == name)

    def kept_because(self, node):
        return explain_node(self._rig.state, node).kept_because

    # The records behind that

    def _note_request(self, method, path, body):
        evicting = path.endswith("/eviction")
        removing = evicting or (method == "DELETE" and "/pods/" in path)
        key = f"default/{path.removesuffix('/eviction').rpartition('/')[2]}"
        first = removing and key in self._cluster.pods.items and not is_deleted(self._cluster.pods.items[key])
        self._request = (key, "evicted" if evicting else "deleted") if first else ("", "")

    def _note_pod(self, pod, gone):
        key, how = self._request
        if key == key_of(pod) and (gone or is_deleted(pod)):
            self._request = "", ""
            self.removals.append(Removal(self.now, app_of(pod), node_of(pod), how))
            self.node_at_first_removal.setdefault(node_of(pod), self.node(node_of(pod)))

    def _terminating(self, instance_id):
        box, node = self._machines.boxes[instance_id], self._cluster.node_name(instance_id)
        if box.tagged and box.instance.state is not InstanceState.GONE:
            running = [] if node in self._cluster.silent else self._cluster.pods_on(node)
            ends = {pod["metadata"]["name"]: timestamp(pod["metadata"].get("deletionTimestamp")) for pod in running}
            killed = [name for name, end in ends.items() if (end or math.inf) > self.now]
            self.terminations.append(Termination(self.now, node, killed))

    def _observe(self):
        self._request = "", ""
        if self._seen != (state := (self._cluster.objects.version, len(self._cluster.silent))):
            self._seen = state
            self.fewest_serving = {app: min(n, self.serving(app)) for app, n in self.fewest_serving.items()}
            for node in self._cluster.nodes.items.values():
                for taint in node["spec"].get("taints", ()):
                    self.tainted_at.setdefault((node["metadata"]["name"], taint["key"]), self.now)
