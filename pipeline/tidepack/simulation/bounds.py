"""The least that the wanted pods could cost at each moment, were booting instant and moving free."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable

from tidepack.manifests.common import Document
from tidepack.manifests.files import controllers
from tidepack.manifests.files.inventory import read_inventory
from tidepack.manifests.files.triage import ADMISSION
from tidepack.model.catalog import Catalog
from tidepack.model.pods import Pod, PodShape
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.capacity.overlays import at_list_prices
from tidepack.planning.capacity.prepaid import Prepaid
from tidepack.planning.capacity.purchasing import cost_bound
from tidepack.planning.planner import Planner
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.simulation.events import Identity, Manifests
from tidepack.simulation.reservation_bounds import supply_at
from tidepack.simulation.scenario import Event, Scenario
from tidepack.state.cluster import ClusterState

_STEP_SECONDS = 10
_MOST_STEPS = 1440  # a longer scenario gets longer steps
_SUPPLY = ("NodePool", "EC2NodeClass", "NodeOverlay", "DaemonSet", *ADMISSION)


def lower_bounds(scenario: Scenario, catalog: Catalog, policy: Policy, advance: Callable[[float], None]) -> list[float]:
    """One for the middle of each step after the warm-up. `advance` is told the share that is done."""
    scored = scenario.seconds - scenario.warm_up_seconds
    steps = min(max(round(scored / _STEP_SECONDS), 1), _MOST_STEPS)
    wanted, events, bounds = _WantedPods(scenario, catalog, policy), list(reversed(scenario.events)), []
    for step in range(steps):
        moment = scenario.warm_up_seconds + (step + 0.5) * scored / steps
        while events and events[-1].at <= moment:
            wanted.take(events.pop())
        bounds.append(round(wanted.bound(moment), 4))
        advance((step + 1) / steps)
    return bounds


class _WantedPods:
    def __init__(self, scenario: Scenario, catalog: Catalog, policy: Policy) -> None:
        self._catalog, self._planner = catalog, Planner(policy.model_copy(update={"ignore_preferences": True}))
        self._scenario, self._manifests = scenario, Manifests(scenario.objects)
        self._supply = {i: manifest for i, manifest in self._manifests.current.items() if i[0] in _SUPPLY}
        self._state: ClusterState | None = None
        self._pods: dict[Identity, tuple[PodShape, int]] = {}
        self._endings: list[tuple[float, int, Identity, tuple[PodShape, int] | None]] = []
        self._last: tuple[Counter[str], float] | None = None
        self._order = itertools.count()
        for identity, manifest in self._manifests.current.items():
            self._set(identity, manifest)

    def take(self, event: Event) -> None:
        if event.interrupt is not None:
            return
        self._expire(event.at)
        identity, manifest = self._manifests.take(event)
        if identity[0] in _SUPPLY:
            self._supply = {i: found for i, found in (self._supply | {identity: manifest}).items() if found}
            self._state = self._last = None
        elif event.scale:
            self._pods[identity] = self._pods[identity][0], event.replicas or 0
        elif not event.restart:
            self._set(identity, manifest)
        if manifest and event.seconds is not None:
            end = event.at + event.seconds * _waves(manifest)
            heapq.heappush(self._endings, (end, next(self._order), identity, self._pods.get(identity)))

    def _set(self, identity: Identity, manifest: Document | None) -> None:
        self._pods.pop(identity, None)
        if manifest is None or (identity[0] != "Pod" and identity[0] not in controllers.KINDS):
            return
        pod = manifest if identity[0] == "Pod" else manifest["spec"]["template"]
        count = 1 if identity[0] == "Pod" else controllers.read_controller(manifest).replicas
        # Zones and volumes are ignored, as they can only raise the cost.
        spec = {field: value for field, value in pod["spec"].items() if field != "volumes"}
        meta = {"name": "sample", "namespace": identity[1].partition("/")[0]}
        sample = {"kind": "Pod", "metadata": meta | {"labels": pod.get("metadata", {}).get("labels", {})}, "spec": spec}
        admission = [found for found in self._supply.values() if found["kind"] in ADMISSION]
        (read,) = read_inventory(("", found) for found in (*admission, sample)).records[Kind.POD].values()
        self._pods[identity] = read.shape, count if read.pending else 0

    def _expire(self, moment: float) -> None:
        while self._endings and self._endings[0][0] <= moment:
            _, _, identity, pods = heapq.heappop(self._endings)
            if self._pods.get(identity) is pods:  # and not a later run under the same name
                self._pods.pop(identity, None)

    def bound(self, moment: float) -> float:
        self._expire(moment)
        counts, samples = Counter[str](), dict[str, Pod]()
        for shape, count in self._pods.values():
            if count:
                counts[shape.id] += count
                samples[shape.id] = Pod(shape.id, shape.id, shape)
        if self._state is None:
            inventory = read_inventory(("", manifest) for manifest in self._supply.values())
            self._state = ClusterState([*inventory, (Kind.CATALOG, ONLY, self._catalog)])
        if (
            supply := supply_at(self._scenario, self._state.node_classes.values(), moment)
        ) != self._state.reservation_supply:
            self._state.set(Kind.RESERVATION_SUPPLY, ONLY, supply)
            self._last = None
        if self._last is None or self._last[0] != counts:
            self._last = counts, self._cost(self._state, counts, list(samples.values()))
        return self._last[1]

    def _cost(self, state: ClusterState, counts: Counter[str], samples: list[Pod]) -> float:
        setup = self._planner.prepare(state.snapshot(), samples)
        demands, offerings = collapse(setup, PlanRequest(samples))[0], setup.offerings
        # A pod that no node can hold costs nothing.
        possible = [d for d in demands if (d.rules.offerings.bits & offerings.holding(d.shape.requests)).any()]
        wanted, offerings = {demand: counts[demand.pods[0].uid] for demand in possible}, at_list_prices(offerings)
        return cost_bound(offerings, wanted, Prepaid.of(offerings, setup.ledger))


def _waves(manifest: Document) -> float:
    """How many times its pods' run time a Job lasts at its full parallelism."""
    if manifest["kind"] == "Pod":
        return 1
    job = controllers.read_controller(manifest)
    return (job.spec.completions or job.replicas) / job.replicas if job.replicas else math.inf
