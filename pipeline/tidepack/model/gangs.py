"""Gangs: pods that are useless unless all of them run, and the objects that declare them."""

from tidepack.model.assignments import PodAssignment
from tidepack.model.base import Value
from tidepack.model.catalog import UnavailableOffering
from tidepack.model.labels import GROUP

# A gang's key is `KIND/NAMESPACE/NAME`, with one of these kinds.
REQUEST, POD_GROUP, KUEUE_GROUP = "ProvisioningRequest", "PodGroup", "KueuePodGroup"
GANG_ANNOTATION = f"{GROUP}/gang"  # on a NodeClaim and its Node: the key of the gang that it was bought for
KUEUE_COUNT = "kueue.x-k8s.io/pod-group-total-count"

ATOMIC_CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
ACCEPTED, PROVISIONED, FAILED = "Accepted", "Provisioned", "Failed"
BOOKING_EXPIRED, CAPACITY_REVOKED = "BookingExpired", "CapacityRevoked"
OUR_REASON = "AcceptedByTidepack"  # tells our Accepted condition from another controller's
BOOKING_SECONDS = 600  # from Provisioned until the nodes of pods that have not come are let go


def gang_name(key: str) -> str:
    """As messages name it."""
    kind, _, name = key.partition("/")
    return f"{'Kueue pod group' if kind == KUEUE_GROUP else kind} {name}"


class PodGroup(Value, frozen=True):
    """That of scheduler-plugins, or Volcano's."""

    min_member: int
    succeeded: int = 0


class PodSet(Value, frozen=True):
    template: str  # the name of a PodTemplate in the request's namespace
    count: int


class RequestCondition(Value, frozen=True):
    holds: bool
    reason: str
    message: str = ""
    since: float = 0


class ProvisioningRequest(Value, frozen=True):
    """One of the atomic class that no other controller has accepted."""

    namespace: str
    name: str
    pod_sets: tuple[PodSet, ...]
    uid: str = ""
    version: str = ""
    created: float = 0
    valid_seconds: float | None = None  # it fails if it is not provisioned so long after its creation
    problem: str = ""  # what is wrong with its spec
    conditions: dict[str, RequestCondition] = {}  # by type

    def has(self, condition: str) -> bool:
        return condition in self.conditions and self.conditions[condition].holds

    @property
    def finished(self) -> bool:
        """Whether it keeps no room any more."""
        return self.has(FAILED) or self.has(BOOKING_EXPIRED) or self.has(CAPACITY_REVOKED)


class GangStatus(Value, frozen=True):
    """A gang that waits for nodes or for binds. If it is lost, the NodeClaims say which nodes are the gang's."""

    since: float
    message: str = ""  # how it stands, as a sentence
    ready: bool = False  # every pod has room on a node that has started, so the pods may be bound
    ready_since: float = 0  # since when its pods have waited only for their binds
    started: bool = False  # it has been ready, so pods that are missing now have finished
    incomplete_since: float = 0
    claims: tuple[str, ...] = ()  # its NodeClaims as of its last plan
    zone: str = ""  # that of its last plan
    given_back: dict[str, str] = {}  # why each of these NodeClaims is to be removed
    # A round ends when no zone is left. These three start afresh with the next one.
    launches: int = 0
    short_zones: tuple[str, ...] = ()
    avoided: tuple[UnavailableOffering, ...] = ()  # for the whole round, which can outlast shunSeconds
    rounds: int = 0
    starts: int = 0  # of plans that have not ended; while there is one, only the gangs' task may plan its pods
    retry: PodAssignment | None = None  # while it is refused; it is tried again by the rules for a pod
    # For a ProvisioningRequest:
    request_uid: str = ""
    bookings: tuple[str, ...] = ()  # the keys of the assignments that keep room for its pods
    consumers: tuple[str, ...] = ()  # the UIDs of the pods that have taken a booking
    revoked: bool = False
