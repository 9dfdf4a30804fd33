"""Keeps each node class's placement group and address family resolved."""

from collections.abc import Iterator

from tidepack.model.base import InputError
from tidepack.model.nodeclasses import ResolvedNetwork
from tidepack.model.records import Kind
from tidepack.ports.cloud import CatalogSource
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, log


def network_changes(context: CloudContext[CatalogSource]) -> Iterator[Change]:
    """Most classes have nothing to record. What cannot be read keeps its last value, so that no node drifts."""
    with context.view.current() as state:
        classes, known = dict(state.node_classes), dict(state.networks)
    for name in known.keys() - classes.keys():
        yield Change(Kind.RESOLVED_NETWORK, name, known[name], None)
    for name, node_class in classes.items():
        try:
            found = context.cloud.resolve_network(node_class)
        except (OutageError, InputError) as error:
            log.warning("node class's network not resolved", nodeclass=name, error=str(error))
            continue
        if found != known.get(name, ResolvedNetwork()):
            yield Change(Kind.RESOLVED_NETWORK, name, known.get(name), found)
