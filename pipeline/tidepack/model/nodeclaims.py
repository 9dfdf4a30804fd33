"""Node NodeClaims: the durable record of one machine, from the decision to buy it until it is gone."""

from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from tidepack.model.base import Value
from tidepack.model.resources import Resources
from tidepack.model.taints import Taint


class Phase(StrEnum):
    PLANNED = "Planned"  # no fleet call can have been made
    LAUNCHING = "Launching"  # one may have been; only its token can tell
    LAUNCHED = "Launched"
    REGISTERED = "Registered"
    READY = "Ready"
    TERMINATING = "Terminating"  # the instance has been told to go


NEXT: dict[Phase, set[Phase]] = {
    # Only the first NodeClaim of an attempt is marked Launching; the others go straight on.
    Phase.PLANNED: {Phase.LAUNCHING, Phase.LAUNCHED, Phase.TERMINATING},
    Phase.LAUNCHING: {Phase.LAUNCHED, Phase.TERMINATING},
    Phase.LAUNCHED: {Phase.REGISTERED, Phase.TERMINATING},
    Phase.REGISTERED: {Phase.READY, Phase.TERMINATING},
    Phase.READY: {Phase.TERMINATING},
    Phase.TERMINATING: set(),
}


class LaunchAttempt(Value, frozen=True):
    """One fleet call. A NodeClaim has exactly one: after a definite failure its pods get a new NodeClaim."""

    token: str
    claims: tuple[str, ...]
    epoch: str = ""
    request: str = ""  # the cloud adapter's own JSON, replayed word for word


class NodeClaim(Value, frozen=True):
    name: str
    pool: str
    node_class: str
    zone: str
    capacity_type: str
    options: tuple[str, ...]  # instance types, cheapest first
    attempt: LaunchAttempt
    # Until the launch, these describe the first option, the largest and the smallest, in that order.
    price: float
    labels: dict[str, str]
    capacity: Resources
    allocatable: Resources
    unsettled: tuple[str, ...] = ()  # labels on which the options differ
    pool_uid: str = ""
    annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    requests: Resources = {}
    pods: tuple[str, ...] = ()  # UIDs, as first planned
    reason: str = ""
    batch: str = ""
    move: str = ""
    pool_hash: str = ""
    class_hash: str = ""
    expire_after: float | None = None
    termination_grace: float | None = None
    created: float = 0

    phase: Phase = Phase.PLANNED
    instance_id: str = ""
    instance_type: str = ""
    provider_id: str = ""
    image: str = ""
    subnet: str = ""
    security_groups: tuple[str, ...] = ()
    node: str = ""
    launched: float = 0
    registered: float = 0
    initialized: float = 0
    drained: float = 0
    removal: str = ""  # why it is going
    drain_deadline: float = 0
    deleted: float = 0
    uid: str = ""
    version: str = ""  # empty until the API server has it

    def advanced(self, phase: Phase, **fields: Any) -> "NodeClaim":
        if phase not in NEXT[self.phase]:
            raise ValueError(f"NodeClaim {self.name} cannot go from {self.phase} to {phase}")
        return replace(self, phase=phase, **fields)

    @property
    def unlaunched(self) -> bool:
        return self.phase in (Phase.PLANNED, Phase.LAUNCHING)

    @property
    def leaving(self) -> bool:
        return bool(self.deleted or self.removal)
