"""Taints and tolerations."""

from collections.abc import Iterable, Sequence

from tidepack.model.base import Value
from tidepack.model.labels import GROUP

NO_SCHEDULE, NO_EXECUTE, PREFER_NO_SCHEDULE = "NoSchedule", "NoExecute", "PreferNoSchedule"


class Taint(Value, frozen=True, rename="camel"):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}{'=' + self.value if self.value else ''}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


UNREGISTERED = Taint(f"{GROUP}/unregistered", NO_SCHEDULE)
# A custom image that was built for Karpenter registers with the second.
UNREGISTERED_KEYS = (UNREGISTERED.key, "karpenter.sh/unregistered")
DISRUPTED = Taint(f"{GROUP}/disrupted", NO_SCHEDULE)
# Pods that tolerate every NoSchedule taint are at least steered away from a leaving node by this one.
DISRUPTED_SOFT = Taint(DISRUPTED.key, PREFER_NO_SCHEDULE)
# Database operators, the EBS CSI driver and load balancer controllers know cluster-autoscaler's taint. They know
# Karpenter's too, but a Karpenter in the same cluster would take that one for its own.
TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
# A surplus node gets the first one, two or three. kube-scheduler prefers the node that has the fewest.
SURPLUS = tuple(Taint(f"{GROUP}/surplus-{rank}", PREFER_NO_SCHEDULE) for rank in (1, 2, 3))
SURPLUS_KEYS = frozenset(taint.key for taint in SURPLUS)
CORDON = Taint("node.kubernetes.io/unschedulable", NO_SCHEDULE)

# A booting node loses these by itself.
TRANSIENT = frozenset(
    ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.cloudprovider.kubernetes.io/uninitialized")
)
DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect=effect)
    for effect, names in (
        (NO_EXECUTE, ("not-ready", "unreachable")),
        (NO_SCHEDULE, ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)


def is_transient(taint: Taint) -> bool:
    """Whether a booting node loses it by itself. The node readiness controller owns the prefix."""
    return taint.key in TRANSIENT or taint.key.startswith("readiness.k8s.io/")


def untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration], *, soft: bool = False) -> Taint | None:
    """The first taint that keeps the pod off. PreferNoSchedule counts only with `soft`."""
    for taint in taints:
        if (soft or taint.effect != PREFER_NO_SCHEDULE) and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
