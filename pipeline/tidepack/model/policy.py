"""The settings that shape a plan."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tidepack.model.base import InputError
from tidepack.model.resources import Quantity, parse_resources


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    limits: dict[str, Quantity] = Field(
        {}, description="Limits on all pools together: any resource, `nodes` and `hourlyCost` ($/h)."
    )
    min_priority: int = Field(
        -10, description="Pods below this priority get no node. The default is cluster-autoscaler's."
    )
    ignore_preferences: bool = Field(False, description="Plan as if pods had required rules only.")
    node_overhead_price: float = Field(0, ge=0, description="$/h that each node costs besides EC2, such as licences.")
    max_owner_share_per_node: float = Field(
        1, gt=0, le=1, description="The largest share of one controller's replicas on one node; one is always allowed."
    )
    keep_replicas_apart: bool = Field(
        True, description="No move brings a service whose replicas run on several nodes onto one."
    )
    surge: bool = Field(True, description="Honour `tidepack.dev/surge`. It takes the permission to patch pods.")
    size_for_lifetimes: bool = Field(
        True, description="Pods that run to completion get smaller nodes, as the last one to end keeps a whole node."
    )
    min_spot_types: int = Field(
        5, ge=1, le=50, description="Instance types that a spot node keeps open, where its pool has that many."
    )
    reserved_enis: int = Field(
        0,
        ge=0,
        description="Interfaces that pods cannot use: 1 with CNI custom networking or security groups for pods.",
    )
    similar_memory_ratio: float = Field(
        0.015, ge=0, le=1, description="How far the memory capacity of similar node groups may differ."
    )
    similar_allocatable_ratio: float = Field(0.05, ge=0, le=1, description="The same for allocatable resources.")
    similar_free_ratio: float = Field(0.05, ge=0, le=1, description="The same for the room that DaemonSets leave.")
    similar_ignored_labels: tuple[str, ...] = Field((), description="More labels on which similar groups may differ.")

    @field_validator("limits")
    @classmethod
    def _quantities(cls, limits: dict[str, Quantity]) -> dict[str, Quantity]:
        try:
            parse_resources(limits, "limits")
        except InputError as error:
            raise ValueError(str(error)) from None
        return limits
