"""Says which node a trial would launch, and at what price. It runs in a launch worker."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from tidepack.manifests.core.pods import read_pod
from tidepack.model.base import InputError
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.ports.errors import RefusedError
from tidepack.stages.settings import parse_selector
from tidepack.state.cluster import ClusterState
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import print_json
from tidepack_workers.cli.trial.objects import PREFIX, TAINT, pod_manifest
from tidepack_workers.queries import Outcome, Quote, QuoteQuery
from tidepack_workers.settings import Settings

_MAX_TYPES, _MAX_PRICE_RATIO = 5, 2  # alternatives, so that one type without capacity does not fail the trial


def answer(installation: Installation, query: QuoteQuery) -> Outcome:
    now = installation.clock.time()
    with installation.view.current() as state:
        found = _quote(state, installation.settings, installation.planner, query.pool, now)
    print_json(found)
    return Outcome()


def _quote(state: ClusterState, settings: Settings, planner: Planner, wanted: str, now: float) -> Quote:
    """The cheapest node for the trial's pod, in the wanted pool or in any."""
    snapshot = state.snapshot(now)
    pools = [pool for pool in snapshot.pools if wanted in ("", pool.name) and not pool.name.startswith(PREFIX)]
    if wanted and not pools:
        raise InputError(f"--pool: there is no valid NodePool {wanted}")
    if not pools:
        raise RefusedError("there is no NodePool; apply one, such as config/pool.yaml")
    if settings.dry_run or state.pause.launches:
        raise RefusedError("dryRun is set" if settings.dry_run else "launches are paused; see `tidepack resume`")
    labels = {r.key: r.example() or "" for r in parse_selector(settings.pod_selector) if not r.optional}
    pod = read_pod(pod_manifest(PREFIX, "", labels, {}))
    assert pod is not None
    copies = [replace(pool, weight=0, taints=(TAINT,), limits={}, min_values={}) for pool in pools]
    request = PlanRequest([pod], closed=frozenset(node.name for node in snapshot.state_nodes))
    planned = plan(planner.prepare(with_fields(snapshot, pools=copies), [pod]), request)
    if not planned.nodes:
        raise RefusedError(f"no pool can launch a small node. {planned.refused[0].reason}")
    node, target = planned.nodes[0], planned.nodes[0].target
    cheap = [option for option in node.options if node.offerings.price[option] <= node.price * _MAX_PRICE_RATIO]
    types = [node.offerings.type_of(option) for option in cheap[:_MAX_TYPES]]
    offered = (kind.offering(zone, target.capacity_type) for kind in types for zone in kind.zones)
    return Quote(
        pool=target.pool.name,
        node_class=target.node_class.name,
        capacity_type=target.capacity_type,
        types=tuple(kind.name for kind in types),
        hourly_price=max(offering.price for offering in offered if offering),
        namespace=settings.namespace,
        pod_labels=labels,
    )
