"""Keeps each node class's placement group and address family resolved."""

from collections.abc import Iterator, Mapping

from tidepack.model.base import InputError
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork
from tidepack.model.records import Kind
from tidepack.ports.cloud import CatalogSource
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, log


def network_changes(context: CloudContext[CatalogSource], classes: Mapping[str, NodeClass]) -> Iterator[Change]:
    """Most classes have nothing to record. What cannot be read keeps its last value, so that no node drifts."""
    with context.view.current() as state:
        known, gone = dict(state.networks), state.networks.keys() - state.node_classes.keys()
    for name in gone:
        yield Change(Kind.RESOLVED_NETWORK, name, known[name], None)
    for name, node_class in classes.items():
        try:
            found = context.cloud.resolve_network(node_class)
        except (OutageError, InputError) as error:
            log.warning("node class's network not resolved", nodeclass=name, error=str(error))
            continue
        if found != known.get(name, ResolvedNetwork()):
            yield Change(Kind.RESOLVED_NETWORK, name, known.get(name), found)
