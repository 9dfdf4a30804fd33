"""How far the catalog's prices can be trusted, and what interruptions add to a spot offering's price."""

from collections.abc import Iterable

from tidepack.model.base import Value

INTERRUPTION_MEMORY_SECONDS = 24 * 3600
_HOUR = 3600


class PriceStatus(Value, frozen=True):
    unread: dict[str, str] = {}  # by capacity type, why its prices could not be read the last time
    since: float = 0  # when that began
    on_demand_read: bool = False  # whether AWS has ever given its on-demand prices
    estimated: tuple[str, ...] = ()  # the instance types whose on-demand price is the shipped one


class Interruption(Value, frozen=True):
    instance_id: str
    launched: float
    time: float
    pods: int  # those that restart at the restartPrice setting
    own_prices: float = 0  # dollars, for the pods that state their own price


class SpotInterruptions(Value, frozen=True):
    """The recent interruptions of one instance type in one zone."""

    instance_type: str
    zone: str
    seen: tuple[Interruption, ...] = ()
    hourly_cost: float = 0  # what the planner adds to the offering's price

    @property
    def key(self) -> str:
        return f"{self.instance_type}/{self.zone}"

    def weighed(self, running_since: Iterable[float], restart_price: float, now: float) -> "SpotInterruptions":
        """Forgets the old interruptions, and divides the price of the others' restarts by the hours that nodes ran.

        `running_since` has the launch time of each node of this offering that has not been interrupted.
        """
        start = now - INTERRUPTION_MEMORY_SECONDS
        seen = tuple(found for found in self.seen if found.time > start)
        lives = [*((found.launched, found.time) for found in seen), *((launched, now) for launched in running_since)]
        # One more hour is assumed, so that a single node that is lost in its first minute does not decide alone.
        hours = 1 + sum(max(end - max(launched, start), 0) for launched, end in lives) / _HOUR
        dollars = sum(found.pods * restart_price + found.own_prices for found in seen)
        return SpotInterruptions(self.instance_type, self.zone, seen, round(dollars / hours, 6))
