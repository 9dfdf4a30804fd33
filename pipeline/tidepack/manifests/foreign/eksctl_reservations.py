"""The capacity reservation or Capacity Block that an eksctl node group launches into."""

from tidepack.manifests.common import Document
from tidepack.manifests.foreign.draft import Draft, map_at, maps_in
from tidepack.model import labels as keys
from tidepack.model.capacity_reservations import CAPACITY_BLOCK


def take_reservation(fields: Document) -> str:
    """The id that the group names, if any. The fields that it stands for are taken out."""
    target = map_at(fields, "capacityReservation", "capacityReservationTarget").get("capacityReservationID")
    if not target:
        return ""
    del fields["capacityReservation"]
    if map_at(fields, "instanceMarketOptions").get("marketType") == CAPACITY_BLOCK:
        del fields["instanceMarketOptions"]
    return str(target)


def confine_to_reservation(pool: Draft, node_class: Draft, reservation: str) -> None:
    node_class.spec["capacityReservationSelectorTerms"] = [{"id": reservation}]
    for rule in maps_in(pool.node_spec, "requirements"):
        if rule["key"] == keys.CAPACITY_TYPE:
            rule["values"] = [keys.RESERVED]
    pool.notes.append("capacityReservation: the pool launches only into it, so it gets room as the group's nodes go")
