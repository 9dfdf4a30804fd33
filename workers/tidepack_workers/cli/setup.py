"""`tidepack catalog` and `tidepack crds`."""

import yaml

from tidepack.adapters.aws.api import Aws
from tidepack.adapters.aws.catalog import fetch_zone_ids
from tidepack.adapters.kube.client import APPLY
from tidepack.manifests.crds.definitions import definitions
from tidepack.manifests.files.catalog import make_catalog, write_catalog
from tidepack.manifests.kinds import api_path
from tidepack.model.catalog import Catalog
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.cli.output import warn
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import load_settings


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml(documents: list[dict[str, object]]) -> str:
    return yaml.dump_all(documents, Dumper=_PlainDumper, sort_keys=False, width=120)


def print_catalog() -> None:
    configure_logging("warning")
    settings = load_settings()
    catalog, unread = wiring.cloud(settings).read_catalog(Catalog((), ""))
    warn([f"{capacity_type} prices could not be read: {why}" for capacity_type, why in unread.items()])
    if not settings.simulator_url:
        try:
            catalog = make_catalog(list(catalog.types), zone_ids=fetch_zone_ids(Aws(settings.region, None)))
        except OutageError as error:
            warn([f"the zones' IDs could not be read, so zone_ids is empty: {error}"])
    print(write_catalog(catalog), end="")
    if unpriced := sum(instance_type.on_demand_price is None for instance_type in catalog.types):
        warn([f"{unpriced} of {len(catalog.types)} types have no on-demand price"])


def crds(apply: bool) -> None:
    if not apply:
        print("# Written by `tidepack crds`.\n" + as_yaml(definitions()), end="")
        return
    client = wiring.kube_client(load_settings())
    for definition in definitions():
        name = definition["metadata"]["name"]
        path = api_path("apiextensions.k8s.io/v1", "customresourcedefinitions", name=name)
        client.call("PATCH", path, definition, APPLY, fieldManager="tidepack", force="true")
        print(f"{name} is up to date")
