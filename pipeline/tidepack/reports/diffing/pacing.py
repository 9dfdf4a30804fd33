"""How long the departures of drifted nodes take, under the budgets, the cap on removals and the pace of evictions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from cronsim import CronSim

from tidepack.model.nodepools import NodePool
from tidepack.model.pods import Pod
from tidepack.model.resources import NODES
from tidepack.planning.disruption.removal_cap import RemovalCap
from tidepack.reports.diffing.rollout import Departure, pool_size
from tidepack.stages.disruption.replacements import max_unavailable
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState

_BOOT_SECONDS = 60  # where no NodeClaim tells
_ROUND_SECONDS = 1  # from a replacement pod's being Ready until the next eviction
_NODES_IN_A_MOVE = 10  # as in the drift method
_BURST_SECONDS = 6  # the token bucket for evictions holds a tenth of a minute's
_HORIZON = 400 * 24 * 3600  # a yearly schedule has had its turn by then


class Pace(NamedTuple):
    seconds: float
    moves: int
    boot_seconds: float
    limits: list[str]  # what made moves wait, the longest wait first


class _Move(NamedTuple):
    nodes: list[Departure]
    draining: float
    done: float


class Timetable:
    """Starts a move in each scan, as the pipeline does, with as many of the waiting nodes as are allowed."""

    def __init__(
        self, state: ClusterState, settings: PipelineSettings, start_seconds: Mapping[str, float], now: float
    ) -> None:
        self._state, self._settings, self._start_seconds, self._now = state, settings, start_seconds, now
        boots = [claim.initialized - claim.created for claim in state.claims.values() if claim.initialized]
        self._boot = max(median(boots), 0) if boots else _BOOT_SECONDS
        self._cap = RemovalCap(state, settings.max_removed_share, settings.removal_window_seconds, now).remaining()
        ours = (node for node in state.state_nodes.values() if node.claim and node.claim.initialized)
        self._not_ready = Counter(node.pool for node in ours if not (node.node and node.node.ready))
        self._sizes = {name: pool_size(state, name) for name in state.pools}
        self._moves: list[_Move] = []
        self._evictions_free = 0.0  # when the token bucket that all moves share has paid for the evictions so far
        self._workload_free: dict[str, float] = {}

    def pace(self, departures: Sequence[Departure]) -> Pace:
        scan, waiting, waits = self._settings.disruption_seconds, list(departures), Counter[str]()
        clock = scan / 2
        while waiting and clock < _HORIZON:
            nodes, limit = self._next_move(waiting, clock)
            if nodes:
                self._start_move(nodes, clock)
                started = {node.node for node in nodes}
                waiting, clock = [node for node in waiting if node.node not in started], clock + scan
            else:
                scans = math.ceil((self._next_change(waiting, clock) - clock) / scan)
                waits[limit] += scans
                clock += scans * scan
        seconds = max([clock if waiting else 0, *(move.done for move in self._moves)])
        return Pace(seconds, len(self._moves), self._boot, [limit for limit, _ in waits.most_common()])

    def _start_move(self, nodes: list[Departure], clock: float) -> None:
        draining = clock + self._boot * any(node.new_nodes for node in nodes)
        pods, start = [pod for node in nodes for pod in node.pods], draining + self._settings.drain_notice_seconds
        paid = max(self._evictions_free, start - _BURST_SECONDS) + 60 * len(pods) / self._settings.evictions_per_minute
        self._evictions_free, done = paid, start
        samples = {pod.shape.workload: pod for pod in pods}
        for workload, count in Counter(pod.shape.workload for pod in pods).items():
            # A workload loses only so many pods at once, in all moves together, until their replacements are Ready.
            each = self._start(workload) + _ROUND_SECONDS
            rounds = math.ceil(count / self._at_once(samples[workload]))
            self._workload_free[workload] = max(start, self._workload_free.get(workload, 0)) + rounds * each
            done = max(done, self._workload_free[workload], paid + each)
        self._moves.append(_Move(nodes, draining, done))

    def _next_move(self, waiting: list[Departure], clock: float) -> tuple[list[Departure], str]:
        """Without nodes, it names what holds the first of them back."""
        window = self._settings.removal_window_seconds
        busy = self._not_ready + Counter(node.pool for move in self._moves if move.done > clock for node in move.nodes)
        recent = (move for move in self._moves if max(move.draining + window, move.done) > clock)
        room = self._cap - sum(bool(node.pods) for move in recent for node in move.nodes)
        limit = ""
        for group in dict.fromkeys((node.pool, node.reason) for node in waiting):
            alike = [node for node in waiting if (node.pool, node.reason) == group]
            pool = self._state.pools[alike[0].pool]
            allowed = pool.allowance(alike[0].reason, self._size(pool.name, clock), self._now + clock) - busy[pool.name]
            if pool.static and NODES in pool.static.limits:  # each node's replacement comes before it goes
                allowed = min(allowed, max(pool.static.limits[NODES] - pool.static.replicas, 1) - busy[pool.name])
            if (count := int(min(allowed, room if alike[0].pods else math.inf, _NODES_IN_A_MOVE))) > 0:
                return alike[:count], ""
            limit = limit or (f"the budgets of pool {pool.name}" if allowed <= 0 else "maxRemovedShare")
        return [], limit

    def _size(self, pool: str, clock: float) -> int:
        """A budget in percent grows while a pool has both a node and its replacement."""
        own = ((move, node) for move in self._moves for node in move.nodes if node.pool == pool)
        return self._sizes[pool] + round(sum(n.new_nodes * (m.draining <= clock) - (m.done <= clock) for m, n in own))

    def _next_change(self, waiting: list[Departure], clock: float) -> float:
        """When a move next takes a step or leaves the cap's window, or a budget lapses."""
        window = self._settings.removal_window_seconds
        moments = [moment for move in self._moves for moment in (move.draining, move.done, move.draining + window)]
        for name in {node.pool for node in waiting}:
            moments += (end - self._now for end in _budget_ends(self._state.pools[name], self._now + clock))
        return min((moment for moment in moments if moment > clock), default=_HORIZON)

    def _at_once(self, pod: Pod) -> int:
        allowed = [budget.allowed for budget in self._state.budgets.values() if budget.covers(pod.shape)]
        return max(min(allowed, default=max_unavailable(len(self._state.pods_of.get(pod.shape.workload, ())))), 1)

    def _start(self, workload: str) -> float:
        """The least of its pods', since a pod that was ever NotReady looks slow."""
        known = (self._start_seconds.get(uid) for uid in self._state.pods_of.get(workload, ()))
        return min((seconds for seconds in known if seconds is not None), default=0)


def _budget_ends(pool: NodePool, now: float) -> list[float]:
    scheduled = (budget for budget in pool.budgets if budget.schedule)
    hits = ((b, next(CronSim(b.schedule, datetime.fromtimestamp(now - b.duration, UTC)), None)) for b in scheduled)
    return [hit.timestamp() + budget.duration for budget, hit in hits if hit]
