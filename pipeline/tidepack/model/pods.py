"""Pods, reduced to what scheduling and eviction need."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tidepack.model.base import Value, digest
from tidepack.model.requirements import Clause, Term, matches
from tidepack.model.resources import Resources
from tidepack.model.surge import Detachment
from tidepack.model.taints import Toleration

NamespaceLabels = Mapping[str, Mapping[str, str]]
# A shape is a stored record that may gain no field, so its gang is among its labels. No real label starts with a space.
GANG_KEY, GANG_SIZE_KEY = " gang", " gang size"


class PodSelector(Value, frozen=True):
    labels: Term
    namespaces: frozenset[str] = frozenset()
    namespace_labels: Term | None = None

    def selects(self, shape: "PodShape", namespaces: NamespaceLabels) -> bool:
        if not matches(self.labels, shape.labels):
            return False
        if shape.namespace in self.namespaces:
            return True
        return self.namespace_labels is not None and matches(
            self.namespace_labels, namespace_labels(shape.namespace, namespaces)
        )


def namespace_labels(name: str, namespaces: NamespaceLabels) -> dict[str, str]:
    return {"kubernetes.io/metadata.name": name, **namespaces.get(name, {})}


class AffinityTerm(Value, frozen=True):
    key: str
    selector: PodSelector
    weight: int = 0  # 0 is required


class Spread(Value, frozen=True):
    key: str
    selector: PodSelector
    max_skew: int = 1
    min_domains: int = 1
    soft: bool = False
    honor_affinity: bool = True
    honor_taints: bool = False


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty is every address

    def clashes(self, other: "HostPort") -> bool:
        same_address = not self.address or not other.address or self.address == other.address
        return same_address and (self.port, self.protocol) == (other.port, other.protocol)


class PodShape(Value, frozen=True):
    """What an owner's replicas share. Pods of one shape are interchangeable to the planner."""

    namespace: str
    requests: Resources
    id: str = ""
    owner: str = ""  # Kind/name of the controller
    labels: dict[str, str] = {}
    node_affinity: tuple[Clause, ...] = ()
    preferred_nodes: tuple[Term, ...] = ()  # heaviest first
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    priority: int = 0
    other_scheduler: bool = False
    device_claims: bool = False

    def changed(self, **fields: Any) -> "PodShape":
        """A copy, named by its content."""
        unnamed = replace(self, id="", **fields)
        return replace(unnamed, id=digest(unnamed))

    @property
    def topology_keys(self) -> frozenset[str]:
        return frozenset(
            [rule.key for rule in self.spreads] + [term.key for term in self.affinity + self.anti_affinity]
        )

    @property
    def selected_labels(self) -> set[str]:
        """The keys that its required node affinity names."""
        return {requirement.key for clause in self.node_affinity for option in clause for requirement in option}

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.owner}"

    @property
    def lineage(self) -> tuple[str, str]:
        """What an evicted pod shares with its replacement. Labels and requests can change while a pod runs."""
        return self.workload, self.labels.get("statefulset.kubernetes.io/pod-name", "")

    @property
    def gang(self) -> str:
        """The key of the gang that it names. `state.gangs` says whether there is such a gang."""
        return self.labels.get(GANG_KEY, "")

    @property
    def is_daemon(self) -> bool:
        return self.owner.startswith("DaemonSet/")

    @property
    def is_static(self) -> bool:
        return self.owner.startswith("Node/")


class ContainerSize(Value, frozen=True, array_like=True):
    """The requests that can be resized in place."""

    name: str
    cpu: int
    memory: int


class Pod(Value, frozen=True):
    """A pod that has not finished. Finished ones take no room, so they are never read in."""

    uid: str
    name: str
    shape: PodShape
    node: str = ""
    nominated: str = ""
    volume_claims: tuple[str, ...] = ()
    created: float = 0
    scheduled: float = 0
    deleted: float = 0  # when its grace period ends
    grace: int = 30
    unschedulable: bool = False
    gated: bool = False
    running: bool = False
    ready: bool = False
    bound_by_us: bool = False
    protected_until: float = 0  # do-not-disrupt
    deletion_cost: int = 0  # a user's
    generation: int = 0  # 1 while its spec is as admission left it; 0 if that is not known
    containers: tuple[ContainerSize, ...] = ()  # left out if one container makes up all of its requests
    has_users_deletion_cost: bool = False
    our_deletion_cost: int = 0  # what steering last wrote, which is never 0
    restart_price: float | None = None  # dollars, if the pod overrides the setting
    finite: bool = False  # it runs to completion, as a Job's pod does
    detached: Detachment | None = None  # it surges: its successor exists already, and takes its place in plans

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def changed(self) -> bool:
        """Whether its spec is known to have changed since admission, as it does in a resize."""
        return self.generation > 1

    @property
    def movable(self) -> bool:
        """Whether it needs another node when its own goes."""
        return not (self.shape.is_daemon or self.shape.is_static or self.deleted or self.detached)

    @property
    def pending(self) -> bool:
        return not (self.node or self.nominated or self.gated) and self.movable


class Workload(Value, frozen=True):
    """A pod's controller."""

    replicas: int  # how many pods it wants now
    failing: bool = False  # the API server refuses the pods that it tries to create
    node_name: str = ""  # set if its template puts every pod on one node
    missing: bool = False  # it was deleted, or is a kind of another API group that has a built-in kind's name


class PodDisruptionBudget(Value, frozen=True):
    """A PodDisruptionBudget."""

    namespace: str
    name: str
    selector: Term
    allowed: int
    evicts_unhealthy: bool = False  # by its policy, or because it has all the healthy pods that it wants
    short: bool = False  # it lacks healthy pods, so one more would not let a pod go

    def covers(self, shape: PodShape) -> bool:
        return shape.namespace == self.namespace and matches(self.selector, shape.labels)
