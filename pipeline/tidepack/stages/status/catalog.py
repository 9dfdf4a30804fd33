"""Keeps the catalog fresh: all of it twice a day, and its spot prices every few minutes."""

from collections.abc import Iterator

from msgspec.structs import replace

from tidepack.manifests.files.catalog import make_catalog, shipped_prices
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.catalog import Catalog, InstanceType
from tidepack.model.prices import PriceStatus
from tidepack.model.records import ONLY, Kind
from tidepack.model.requirements import matches
from tidepack.planning.capacity.targets import type_requirements
from tidepack.ports.cloud import CatalogSource
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_RETRY_SECONDS = 300  # for a catalog, or on-demand prices, that could not be read
# A new catalog makes every worker compile it and every scan start afresh, so smaller changes wait for a larger one.
_SPOT_NOISE = 0.03


def refresh_catalog(context: CloudContext[CatalogSource]) -> list[str]:
    try:
        return _refresh(context)
    except (OutageError, InputError) as error:
        context.metrics.count(Metric.CLOUD_ERRORS, "Catalog")
        log.warning("catalog not refreshed", error=str(error))
        return []


def _refresh(context: CloudContext[CatalogSource]) -> list[str]:
    settings, overrides = context.settings, context.cloud.price_overrides()
    with context.view.current() as state:
        last, polled = state.catalog, _polled(state)
    stale = overrides != last.overrides or context.clock.time() >= last.fetched + settings.catalog_seconds
    if not last.id or (stale and context.once_per(_RETRY_SECONDS, f"catalog:{overrides}")):
        summaries = _read(context, overrides, "")
        for capacity_type in (keys.ON_DEMAND, keys.SPOT):  # they have just been read, so their periods start now
            _is_due(context, capacity_type)
        return summaries
    if polled:
        context.queue.send(Task.PRICES)
    return []


def refresh_prices(context: CloudContext[CatalogSource]) -> str:
    """It is a task of its own, so that no node class waits for a Pricing API that does not answer."""
    with context.view.current() as state:
        polled = _polled(state)
    return "; ".join(summary for name in polled if _is_due(context, name) for summary in _read(context, "", name))


def _polled(state: ClusterState) -> list[str]:
    """The capacity types whose prices are read between two catalogs."""
    unread = state.price_status.unread if state.price_status else {}
    wanted = {keys.SPOT: _uses_spot(state), keys.ON_DEMAND: keys.ON_DEMAND in unread}
    return [name for name in wanted if wanted[name] and state.catalog.id]


def _is_due(context: Context, capacity_type: str) -> bool:
    """Starts the next period if it is."""
    seconds = context.settings.spot_price_seconds if capacity_type == keys.SPOT else _RETRY_SECONDS
    return context.once_per(seconds, f"prices:{capacity_type}")


def _read(context: CloudContext[CatalogSource], overrides: str, only: str) -> list[str]:
    """Reads the prices of one capacity type, or everything if `only` is empty, and stores what is worth storing."""
    now = context.clock.time()
    with context.view.current() as state:
        last, stored = state.catalog, state.price_status
    before = stored or PriceStatus()
    catalog, unread = context.cloud.read_catalog(last if only == keys.SPOT else _without_estimates(last, before), only)
    for capacity_type, why in unread.items():
        log.warning(f"{capacity_type} prices could not be read", error=why)
    others = {name: why for name, why in before.unread.items() if only not in ("", name)}
    status = replace(before, unread=others | dict(unread), since=before.since if before.unread else now)
    if not status.unread:
        status = replace(status, since=0)
    if only and unread:
        catalog = last
    elif only == keys.SPOT:
        with context.view.current() as state:
            catalog = catalog if any(_spot_moves(state, last, catalog)) else last
    elif keys.ON_DEMAND not in unread:
        status = replace(status, on_demand_read=True, estimated=())
    elif not status.on_demand_read:  # beside the region's real prices, one from us-east-1 would look like a bargain
        catalog, estimated = _with_estimates(catalog)
        status = replace(status, estimated=estimated)
    catalog = replace(catalog, overrides=last.overrides if only else overrides, fetched=last.fetched if only else now)
    changes = [
        Change(Kind.PRICE_STATUS, ONLY, stored, status),
        Change(Kind.CATALOG, ONLY, last if last.id else None, catalog),
    ]
    changes = [change for change in changes if change.old != change.new]
    # Together, or a reading that another has overtaken would leave a status that belongs to no catalog.
    if changes and not context.commit(changes).committed:
        return []
    if only:
        return [f"{only} prices have changed"] if catalog.id != last.id else []
    return [f"the catalog has {len(catalog.types):,} types"]


def _with_estimates(catalog: Catalog) -> tuple[Catalog, tuple[str, ...]]:
    """Gives the shipped price to each type that has no on-demand price. Also returns the names of those types."""
    shipped = shipped_prices()
    # Spot never costs more than on demand, so it shows where this region must be dearer than the shipped one.
    estimates = {
        kind.name: max([shipped[kind.name], *kind.spot_prices.values()])
        for kind in catalog.types
        if kind.on_demand_price is None and kind.name in shipped
    }
    types = [replace(kind, on_demand_price=estimates.get(kind.name, kind.on_demand_price)) for kind in catalog.types]
    return make_catalog(types), tuple(estimates)


def _without_estimates(catalog: Catalog, status: PriceStatus) -> Catalog:
    """The cloud keeps the last price of a type for which it finds none, and an estimate must not pass for real."""
    if not (estimated := set(status.estimated)):
        return catalog
    return make_catalog([replace(k, on_demand_price=None) if k.name in estimated else k for k in catalog.types])


def _uses_spot(state: ClusterState) -> bool:
    has_node = any(claim.capacity_type == keys.SPOT for claim in state.claims.values())
    return has_node or any(pool.allows(keys.SPOT) for pool in state.pools.values())


def _spot_moves(state: ClusterState, last: Catalog, new: Catalog) -> Iterator[bool]:
    """For each type whose spot price has really moved, whether a node has that type or a pool could buy it."""
    running = {claim.instance_type for claim in state.claims.values() if claim.capacity_type == keys.SPOT}
    wanted = [type_requirements(pool) for pool in state.pools.values() if pool.allows(keys.SPOT)]
    for old, kind in zip(last.types, new.types, strict=True):
        if _has_moved(old, kind):
            labels = kind.labels()
            yield kind.name in running or any(matches(requirements, labels) for requirements in wanted)


def _has_moved(old: InstanceType, new: InstanceType) -> bool:
    before = old.spot_prices
    return before.keys() != new.spot_prices.keys() or any(
        abs(price - before[zone]) > _SPOT_NOISE * before[zone] for zone, price in new.spot_prices.items()
    )
