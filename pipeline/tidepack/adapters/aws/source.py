"""Says what can be launched: the catalog, and what each node class selects."""

from collections.abc import Sequence

from tidepack.adapters.aws import custom, nodeclasses, placement, profiles
from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import AwsError
from tidepack.adapters.aws.catalog import fetch_catalog, fetch_prices
from tidepack.manifests.files.catalog import make_catalog, read_prices, with_prices
from tidepack.model.base import InputError, digest
from tidepack.model.catalog import Catalog
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.ports.cloud import CatalogReading


class AwsCatalogSource(Account):
    def catalog(self, last: Catalog) -> Catalog:
        return self.read_catalog(last).catalog

    def read_catalog(self, last: Catalog, only: str = "") -> CatalogReading:
        prices = read_prices(self._price_file) if self._price_file else {}
        read, unread = fetch_prices(self._aws, last, only) if only else fetch_catalog(self._aws, last)
        types = [with_prices(instance_type, prices) for instance_type in read.types]
        return CatalogReading(make_catalog(types, read.fetched), unread)

    def price_overrides(self) -> str:
        return digest(read_prices(self._price_file)) if self._price_file else ""

    def resolve_network(self, node_class: NodeClass) -> ResolvedNetwork:
        cluster = self._control_plane or self._describe_cluster()
        return ResolvedNetwork(cluster.ipv6, placement.placement_group(self._aws, node_class.spec))

    def delete_unused_profiles(self, classes: Sequence[NodeClass]) -> bool:
        return bool(profiles.delete_unused(self._aws, self._cluster, (found.spec for found in classes)).in_use)

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> ResolvedNodeClass:
        aws, spec = self._aws, node_class.spec
        try:
            custom.check(spec)
            placement.check(aws, spec)
            return ResolvedNodeClass(
                node_class.spec_hash,
                subnets=nodeclasses.subnets(aws, spec, self._vpc().id),
                security_groups=nodeclasses.security_groups(aws, spec, self._vpc().id),
                images=nodeclasses.images(aws, spec, self._describe_cluster().version),
                instance_profile=profiles.instance_profile(aws, self._cluster, spec, read_only=read_only),
            )
        except (InputError, AwsError) as error:
            return ResolvedNodeClass(node_class.spec_hash, problem=str(error))
