"""The catalog's CSV format, and price files."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tidepack.manifests.common import at
from tidepack.manifests.crds.strict import suggestion
from tidepack.manifests.files.catalog_cells import PRICES, Row, label, pairs, price, whole_number
from tidepack.manifests.files.documents import read_text
from tidepack.model import labels as keys
from tidepack.model.base import InputError, digest
from tidepack.model.catalog import Catalog, InstanceType, region_of
from tidepack.model.resources import EFA_INTERFACES, NESTED_VIRTUALIZATION, NETWORK_CARDS, NEURON

if TYPE_CHECKING:
    from _csv import Reader

_NUMBER_LABELS = ("cpu_sustained_clock_speed_mhz", "ebs_bandwidth", "network_bandwidth", "accelerator_count")
_TEXT_LABELS = ("accelerator_name", "accelerator_manufacturer", "encryption_in_transit_supported")
# The label or resource that each of these columns holds. The first release wrote none of them.
LABEL_COLUMNS = {column: keys.INSTANCE + column.replace("_", "-") for column in _NUMBER_LABELS + _TEXT_LABELS}
RESOURCE_COLUMNS = {"neuron_devices": NEURON, "neuron_cores": f"{NEURON}core"}
RESOURCE_COLUMNS |= {"efa_interfaces": EFA_INTERFACES, "network_cards": NETWORK_CARDS}
RESOURCE_COLUMNS |= {"nested_virtualization": NESTED_VIRTUALIZATION}
COLUMNS = [
    *("name", "arch", "vcpus", "threads_per_core", "memory_mib", "enis", "ips_per_eni"),
    *("gpus", "gpu_manufacturer", "gpu_name", "gpu_memory_mib", "cpu_manufacturer", "hypervisor"),
    *("local_nvme_gb", "ebs_attachments", "zones", "on_demand_price", "spot_price"),
    *(*LABEL_COLUMNS, *RESOURCE_COLUMNS, "zone_ids", "zonal_spot_prices", "more_labels", "more_resources"),
]
MAX_ROWS = 20_000
MAX_BYTES = 32 << 20
_PRICE_COLUMNS = (*PRICES, "zonal_spot_prices")
_REQUIRED = ("name", "arch", "vcpus", "memory_mib", "enis", "ips_per_eni", "zones")
_ARCHES = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
_BLANKS = ("", "-", "n/a", "na", "#n/a", "null", "none")

SpotPrice = float | dict[str, float] | None  # one for all zones, or one for each
Prices = dict[str, tuple[float | None, SpotPrice]]  # on demand and spot, by type


def read_catalog(path: str | None) -> Catalog:
    """Reads the built-in sample if there is no path."""
    with at(path or "the built-in catalog"):
        text = read_text(path, MAX_BYTES) if path else files("tidepack").joinpath("data/sample-catalog.csv").read_text()
        types: dict[str, InstanceType] = {}
        zone_ids: dict[str, str] = {}
        for line, row in _rows(text, _REQUIRED):
            with at(f"line {line}"):
                instance_type = _instance_type(row)
                if types.setdefault(instance_type.name, instance_type) != instance_type:
                    raise InputError(f"{instance_type.name} is listed twice, with different values")
                _add_zone_ids(row, zone_ids)
        if not types:
            raise InputError("it lists no instance type")
        _check_offerings(list(types.values()))
    return make_catalog(list(types.values()), zone_ids=zone_ids)


def make_catalog(types: list[InstanceType], fetched: float = 0, zone_ids: Mapping[str, str] | None = None) -> Catalog:
    ordered = tuple(sorted(types, key=lambda instance_type: instance_type.name))
    if zone_ids:
        return Catalog(ordered, digest((ordered, zone_ids)), fetched, zone_ids=dict(zone_ids))
    return Catalog(ordered, digest(ordered), fetched)


def read_prices(path: str) -> Prices:
    """A price file has a `name` column and any of the price columns."""
    with at(path):
        return _prices(read_text(path, MAX_BYTES))


@cache
def shipped_prices() -> Mapping[str, float]:
    """AWS's on-demand list prices in us-east-1, by instance type."""
    prices = _prices(files("tidepack").joinpath("data/on-demand-prices.csv").read_text())
    return {name: on_demand for name, (on_demand, _) in prices.items() if on_demand}


def _prices(text: str) -> Prices:
    prices: Prices = {}
    for line, row in _rows(text, ("name",)):
        with at(f"line {line}"):
            name, both = label(row, "name"), (price(row, "on_demand_price"), _spot_price(row))
            if not name:
                raise InputError("name is empty")
            if prices.setdefault(name, both) != both:
                raise InputError(f"{name} is listed twice, with different prices")
    return prices


def with_prices(instance_type: InstanceType, prices: Prices) -> InstanceType:
    on_demand, spot = prices.get(instance_type.name, (None, None))
    return replace(
        instance_type,
        on_demand_price=on_demand or instance_type.on_demand_price,
        spot_prices=instance_type.spot_prices | _by_zone(spot, instance_type.zones),
    )


def _spot_price(row: Row) -> SpotPrice:
    column = "zonal_spot_prices"
    zonal = {zone.lower(): text for zone, text in pairs(row, column, "us-east-1a=0.035").items()}
    by_zone = {zone: found for zone, text in zonal.items() if (found := price({column: text}, column))}
    everywhere = price(row, "spot_price")
    return by_zone if zonal else everywhere


def _by_zone(spot: SpotPrice, zones: tuple[str, ...]) -> dict[str, float]:
    if isinstance(spot, dict):
        return {zone: spot[zone] for zone in zones if zone in spot}
    return dict.fromkeys(zones, spot) if spot else {}


def write_catalog(catalog: Catalog) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(COLUMNS)
    for instance_type in catalog.types:
        # Releases that read only `spot_price` get the highest, so that their plans never look cheaper than they are.
        spot = instance_type.spot_prices
        highest = max(spot.values(), default=None)
        cells: dict[str, object] = {"zones": " ".join(instance_type.zones), "spot_price": highest}
        cells["zonal_spot_prices"] = "" if spot == _by_zone(highest, instance_type.zones) else _as_pairs(spot)
        cells["more_labels"] = _as_pairs(instance_type.more_labels, LABEL_COLUMNS.values())
        cells["more_resources"] = _as_pairs(instance_type.more_resources, RESOURCE_COLUMNS.values())
        cells["gpus"] = instance_type.gpus
        cells |= {column: instance_type.more_labels.get(key, "") for column, key in LABEL_COLUMNS.items()}
        cells |= {column: instance_type.more_resources.get(key, "") for column, key in RESOURCE_COLUMNS.items()}
        known = (zone for zone in instance_type.zones if zone in catalog.zone_ids)
        cells["zone_ids"] = " ".join(f"{zone}={catalog.zone_ids[zone]}" for zone in known)
        writer.writerow(
            cells[column] if column in cells else getattr(instance_type, column) or "" for column in COLUMNS
        )
    return output.getvalue()


def _as_pairs(values: Mapping[str, object], without: Collection[str] = ()) -> str:
    return " ".join(f"{key}={values[key]}" for key in sorted(values) if key not in without)


def _rows(text: str, required: tuple[str, ...]) -> Iterator[tuple[int, Row]]:
    """Finds the header under any title lines, whichever separator the spreadsheet chose."""
    missing = list(required)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
                missing = min(missing, [name for name in required if name not in header], key=len)
                if not missing and set(_PRICE_COLUMNS) & set(header):
                    yield from _body(reader, header, cells)
                    return
                if reader.line_num > 20:
                    break
    except csv.Error as error:
        raise InputError(f"not CSV: {error}") from None
    raise InputError(f"no header line with the column {', '.join(missing) or 'on_demand_price or spot_price'}")


def _body(reader: "Reader", header: list[str], header_cells: list[str]) -> Iterator[tuple[int, Row]]:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise InputError(f"the column {twice[0]} appears twice")
    absent = [name for name in COLUMNS if name not in header]
    for name in header:
        if name not in COLUMNS and (hint := suggestion(name, absent, 0.85)):
            raise InputError(f"line {reader.line_num}: unknown column {name[:40]}{hint}")
    # Some programs leave out a row's empty last cells, but a row that ends before any price was cut short.
    min_cells = min(header.index(name) for name in _PRICE_COLUMNS if name in header) + 1
    for cells in reader:
        if reader.line_num > MAX_ROWS:
            raise InputError(f"more than the limit of {MAX_ROWS:,} lines")
        if cells and cells[-1].endswith("\n"):
            raise InputError(f"the row of {cells[0][:40]!r} has an unclosed quote")
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(f"line {reader.line_num}: more cells than the header has columns")
        row = {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
        if any(row.values()) and cells != header_cells and not cells[0].startswith("#"):
            if len(cells) < min_cells:
                raise InputError(
                    f"line {reader.line_num}: {cells[0][:40]!r} has fewer cells than the header has columns"
                )
            yield reader.line_num, {name: "" if cell.lower() in _BLANKS else cell for name, cell in row.items()}


def _check_offerings(types: list[InstanceType]) -> None:
    if not any(
        instance_type.zones and (instance_type.on_demand_price or instance_type.spot_prices) for instance_type in types
    ):
        raise InputError("no instance type has both a zone and a price")
    zones = {zone: instance_type.name for instance_type in types for zone in instance_type.zones}
    # Stray text in that column would become a zone, and get nodes.
    if real := next((zone for zone in zones if region_of(zone) != zone), None):
        for zone, name in zones.items():
            if region_of(zone) != region_of(real) or region_of(zone) == zone:
                raise InputError(f"{name}: zones: {zone!r} is not a zone of {region_of(real)}")


def _instance_type(row: Row) -> InstanceType:
    if empty := [column for column in _REQUIRED if not row.get(column) and column != "zones"]:
        raise InputError(f"{empty[0]} is empty; fill it in, or remove the row if it is no instance type")
    if row["arch"].lower() not in _ARCHES:
        raise InputError(f"arch: {row['arch']!r} is neither amd64 nor arm64")
    zones = tuple(sorted(set(row.get("zones", "").lower().replace(",", " ").replace(";", " ").split())))
    for zone in zones:
        label({"zones": zone}, "zones")
    for column in ("vcpus", "memory_mib", "enis", "ips_per_eni"):
        if not whole_number(row, column):
            raise InputError(f"{column} must be above 0")
    if whole_number(row, "gpus") and not row.get("gpu_manufacturer"):
        raise InputError("gpus needs a gpu_manufacturer, such as nvidia")
    if isinstance(spot := _spot_price(row), dict) and (stray := spot.keys() - set(zones)):
        raise InputError(f"zonal_spot_prices: {min(stray)[:40]} is not among this row's zones")
    return InstanceType(
        name=label(row, "name"),
        arch=_ARCHES[row["arch"].lower()],
        vcpus=whole_number(row, "vcpus"),
        memory_mib=whole_number(row, "memory_mib"),
        enis=whole_number(row, "enis"),
        ips_per_eni=whole_number(row, "ips_per_eni"),
        zones=zones,
        threads_per_core=whole_number(row, "threads_per_core") or 2,
        gpus=whole_number(row, "gpus"),
        gpu_manufacturer=label(row, "gpu_manufacturer"),
        gpu_name=label(row, "gpu_name"),
        gpu_memory_mib=whole_number(row, "gpu_memory_mib"),
        cpu_manufacturer=label(row, "cpu_manufacturer"),
        hypervisor=label(row, "hypervisor"),
        local_nvme_gb=whole_number(row, "local_nvme_gb"),
        ebs_attachments=whole_number(row, "ebs_attachments"),
        on_demand_price=price(row, "on_demand_price"),
        spot_prices=_by_zone(spot, zones),
        more_labels=_more_labels(row),
        more_resources=_more_resources(row),
    )


def _more_labels(row: Row) -> dict[str, str]:
    values = {column: str(whole_number(row, column) or "") for column in _NUMBER_LABELS}
    values |= {column: label(row, column) for column in _TEXT_LABELS}
    if (flag := values["encryption_in_transit_supported"]) not in ("", "true", "false"):
        raise InputError(f"encryption_in_transit_supported: {flag!r} is neither true nor false")
    more = pairs(row, "more_labels", "example.com/tier=fast")
    if bad := next((value for value in more.values() if not keys.is_value(value)), None):
        raise InputError(f"more_labels: {bad[:40]!r} cannot be a label value")
    return more | {LABEL_COLUMNS[column]: value for column, value in values.items() if value}


def _more_resources(row: Row) -> dict[str, int]:
    column = "more_resources"
    more = {key: whole_number({column: text}, column) for key, text in pairs(row, column, "example.com/fpga=2").items()}
    if own := next((key for key in more if "/" not in key), None):
        raise InputError(f"{column}: {own[:40]!r} is not an extended resource such as example.com/fpga")
    return more | {key: n for name, key in RESOURCE_COLUMNS.items() if (n := whole_number(row, name))}


def _add_zone_ids(row: Row, zone_ids: dict[str, str]) -> None:
    for pair in row.get("zone_ids", "").lower().replace(",", " ").replace(";", " ").split():
        zone, _, zone_id = pair.partition("=")
        if not (zone and zone_id and keys.is_value(zone_id)):
            raise InputError(f"zone_ids: {pair[:40]!r} is not a pair such as us-east-1a=use1-az6")
        if zone_ids.setdefault(zone, zone_id) != zone_id:
            raise InputError(f"zone_ids: {zone[:40]} is {zone_id} here, and {zone_ids[zone]} on an earlier line")
