"""The settings that shape the pipeline."""

import re
from typing import Literal

from pydantic import Field, field_validator

from tidepack.model.policy import Policy
from tidepack.model.requirements import Requirement, Term, term

_CLAUSE = re.compile(
    r"\s*(!?)([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([\w.,\s-]*)\))?\s*(?:,|$)", re.ASCII
)


def parse_selector(text: str) -> Term:
    """A label selector as kubectl takes it."""
    requirements, position = [], 0
    while position < len(text.rstrip()):
        match = _CLAUSE.match(text, position)
        if not match or (match[1] and (match[3] or match[5])):
            raise ValueError(f"{text!r} is not a label selector such as team=web,tier!=batch")
        absent, key, sign, value, word, values = match.groups()
        if sign or word:
            listed = [value] if sign else [item.strip() for item in values.split(",")]
            requirements.append(Requirement.of(key, "NotIn" if sign == "!=" or word == "notin" else "In", listed))
        else:
            requirements.append(Requirement.of(key, "DoesNotExist" if absent else "Exists"))
        position = match.end()
    return term(requirements)


class PipelineSettings(Policy):
    batch_idle_seconds: float = Field(
        1,
        gt=0,
        description="A window closes this long after its last new pod. Unless this is set, "
        "it stays open while its pool grows steadily.",
    )
    batch_max_seconds: float = Field(10, gt=0, description="A window closes this long after it opened.")
    batch_max_pods: int = Field(2000, ge=1, description="A window closes at once with this many pods.")
    binding: Literal["direct", "scheduler"] = Field(
        "direct", description="`direct` holds new nodes and binds pods as planned; `scheduler` leaves both out."
    )
    dry_run: bool = Field(False, description="Plan and report, but change nothing in the cluster or the cloud.")
    allow_karpenter_overlap: bool = Field(False, description="Act even on pods that a Karpenter pool could serve.")
    namespace_selector: str = Field("", description="Serve only pods in namespaces with these labels.")
    pod_selector: str = Field("", description="Serve only pods with these labels.")

    launch_timeout_seconds: float = Field(300, gt=0, description="A NodeClaim with no instance by then is given up.")
    registration_timeout_seconds: float = Field(
        900, gt=0, description="An instance with no Node by then is replaced. Metal types get ten minutes more."
    )
    initialization_timeout_seconds: float = Field(900, gt=0, description="The same for a Node that is not initialized.")
    hold_seconds: float = Field(120, ge=0, description="The longest that an initialized node stays held, moves aside.")
    reservation_seconds: float = Field(
        30, gt=0, description="How long the scheduler has to fill room planned on an open node."
    )
    pods_use_node_subnet: bool = Field(
        True, description="Pods take addresses from their node's subnet. Turn it off with an overlay network."
    )
    read_quotas: bool = Field(True, description="Plan within the vCPU quotas that Service Quotas reports.")
    shun_seconds: float = Field(180, gt=0, description="How long an offering without capacity is left alone.")
    max_launches_per_pod: int = Field(3, ge=1, description="A pod backs off after so many nodes that it never ran on.")
    orphan_grace_seconds: float = Field(
        120, ge=0, description="An instance of ours is removed when it has had no NodeClaim for so long."
    )
    visibility_seconds: float = Field(300, ge=0, description="How long EC2 may take to list a new instance.")
    task_deadline_seconds: float = Field(
        10, gt=0, description="A worker's lease on a batch or NodeClaim. After it, the sweep hands the work to another."
    )

    restart_price: float = Field(
        0.002, ge=0, description="What one pod's restart is worth, in dollars. A higher price makes fewer moves."
    )
    max_restarts_per_hour: float = Field(
        2, ge=1, description="How often an hour consolidation may restart a workload, counted in all of its replicas."
    )
    soft_taints: bool = Field(True, description="Steer new pods away from surplus nodes with PreferNoSchedule taints.")
    deletion_costs: bool = Field(
        False, description="Write `pod-deletion-cost` on ReplicaSets' pods, so that a scale-in empties whole nodes."
    )
    steering_writes_per_minute: int = Field(600, ge=1, description="The cap on patches for those taints and costs.")
    min_node_age_seconds: float = Field(300, ge=0, description="Younger nodes are consolidated only when empty.")
    min_saving: float = Field(0.05, ge=0, lt=1, description="The least share of its nodes' cost that a move must save.")
    min_saving_per_hour: float = Field(0.01, ge=0, description="The least $/h that a move which evicts must save.")
    evictions_per_minute: int = Field(120, ge=1, description="The cap on evictions for voluntary moves.")
    move_timeout_seconds: float = Field(600, gt=0, description="A drain that makes no progress for so long is undone.")
    drain_notice_seconds: float = Field(
        5, ge=0, description="How long other controllers see that a node is leaving before its first pod is evicted."
    )
    max_removed_share: float = Field(
        0.3,
        gt=0,
        le=1,
        description="The most nodes with pods that go unasked within `removalWindowSeconds`, as a share of all pools' "
        "nodes. Three always may, and 1 turns the cap off.",
    )
    removal_window_seconds: float = Field(300, gt=0, description="The time over which `maxRemovedShare` counts.")
    repair_after_seconds: float = Field(600, gt=0, description="A node that is NotReady for so long is replaced.")

    sweep_seconds: float = Field(2, gt=0, description="Time between sweeps for overdue work.")
    disruption_seconds: float = Field(10, gt=0, description="Time between consolidation scans.")
    reap_seconds: float = Field(30, gt=0, description="Time between comparisons of instances with NodeClaims.")
    refresh_seconds: float = Field(60, gt=0, description="Time between look-ups of subnets, groups and images.")
    spot_price_seconds: float = Field(300, gt=0, description="Time between look-ups of spot prices alone.")
    catalog_seconds: float = Field(43200, gt=0, description="Time between look-ups of instance types and prices.")

    @field_validator("namespace_selector", "pod_selector")
    @classmethod
    def _selector(cls, text: str) -> str:
        parse_selector(text)
        return text
