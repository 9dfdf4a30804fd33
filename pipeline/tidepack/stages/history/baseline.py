"""What a pool's pods cost before `tidepack migrate` moved them, and what that would be at another load."""

import math
from typing import Annotated

import msgspec

from tidepack.model.base import InputError
from tidepack.model.history import PoolUsage

ANNOTATION = "tidepack.dev/baseline"
GIB = 2**30
# Fargate prices one vCPU like about 9 GiB. A fixed rate keeps a change of prices from passing for a change of load.
_GIB_PER_CORE = 9
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _Version(msgspec.Struct):
    format: int


class Baseline(msgspec.Struct, frozen=True, rename="camel"):
    time: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    hourly_cost: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    cpu: _Amount  # cores
    memory: _Amount  # bytes
    source: str = msgspec.field(default="", name="from")
    nodes: int = 0

    @property
    def load(self) -> float:
        return self.cpu + self.memory / GIB / _GIB_PER_CORE

    def cost_of(self, usage: PoolUsage) -> float:
        """Dollars, had the other autoscaler paid as much for each unit of load as it did then."""
        return self.hourly_cost * (usage.cpu_hours + usage.memory_hours / _GIB_PER_CORE) / self.load


def read_baseline(text: str) -> Baseline:
    try:
        if (version := msgspec.json.decode(text, type=_Version).format) != 1:
            raise InputError(f"it has format {version}, and this release reads only format 1")
        baseline = msgspec.json.decode(text, type=Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None
    if math.isclose(baseline.load, 0, abs_tol=1e-6):
        raise InputError("no pod requested cpu or memory then, so it cannot be scaled by the load")
    return baseline
