"""Volumes, reduced to what decides where they can be bound and attached."""

from tidepack.model.base import Value
from tidepack.model.requirements import Clause, Term, matches

READ_WRITE_ONCE = "ReadWriteOnce"
MANY_NODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))
NO_PROVISIONER = "kubernetes.io/no-provisioner"


class VolumeRequest(Value, frozen=True):
    """What a PVC asks of its volume."""

    size: int = 0  # bytes
    access_modes: frozenset[str] = frozenset()
    block: bool = False
    attributes_class: str = ""
    selector: Term = ()


class PersistentVolumeClaim(Value, frozen=True):
    volume: str = ""
    storage_class: str | None = None  # None is the default class
    single_pod: bool = False
    deleting: bool = False
    request: VolumeRequest = VolumeRequest()
    uid: str = ""
    selected_node: str = ""  # the scheduler chose this node, and the volume is being made for it
    # A generic ephemeral volume's PVC belongs to one pod, and is deleted with it.
    pod_name: str = ""
    pod_uid: str = ""


class VolumeOffer(Value, frozen=True):
    """What a PersistentVolume offers while it is not bound."""

    storage_class: str = ""
    size: int = 0  # bytes
    block: bool = False
    attributes_class: str = ""
    labels: dict[str, str] = {}
    claim: str = ""  # namespace/name of the only PVC that may have it
    claim_uid: str = ""


class PersistentVolume(Value, frozen=True):
    driver: str = ""
    topology: tuple[Clause, ...] = ()
    access_modes: frozenset[str] = frozenset()
    attaches: bool = True  # False for NFS, which any number of nodes can mount whatever its access modes say
    offer: VolumeOffer | None = None

    def suits(self, request: VolumeRequest) -> bool:
        """Whether it is unbound and meets the request. A volume that names its PVC needs no matching labels."""
        offer = self.offer
        return (
            offer is not None
            and offer.size >= request.size
            and (offer.block, offer.attributes_class) == (request.block, request.attributes_class)
            and request.access_modes <= self.access_modes
            and (bool(offer.claim) or matches(request.selector, offer.labels))
        )


class StorageClass(Value, frozen=True):
    driver: str
    waits_for_consumer: bool
    topology: tuple[Clause, ...] = ()
    default: bool = False
    created: float = 0

    @property
    def provisions(self) -> bool:
        return self.driver not in ("", NO_PROVISIONER)


class CsiDriver(Value, frozen=True):
    attaches: bool = True
    reports_capacity: bool = False


class StorageCapacity(Value, frozen=True):
    """A CSIStorageCapacity: the largest volume of one class that can be made for some nodes."""

    storage_class: str
    nodes: Term
    largest: int = 0  # bytes
