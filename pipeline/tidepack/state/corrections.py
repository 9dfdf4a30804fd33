"""Pools and node classes as plans see them, with what their nodes have turned out to be."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidepack.model.nodeclasses import NodeClass, with_networks
from tidepack.model.nodepools import NodePool
from tidepack.state.records import Records


def corrected_pools(records: Records) -> list[NodePool]:
    """In order, and with the taints that their nodes keep."""
    return [
        replace(pool, taints=pool.taints + found.taints) if (found := records.correction(pool.name)) else pool
        for pool in records.pools_in_order()
    ]


def corrected_classes(records: Records) -> Mapping[str, NodeClass]:
    classes = records.node_classes
    if labels := {pool: found.labels for pool in records.pool_corrections if (found := records.correction(pool))}:
        classes = {name: replace(found, corrected_labels=labels) for name, found in classes.items()}
    return with_networks(classes, records.networks)
