"""The ports of the cloud, as one adapter."""

from tidepack.adapters.aws.health import AwsHealth
from tidepack.adapters.aws.launcher import AwsLauncher
from tidepack.adapters.aws.queue import AwsNotices
from tidepack.adapters.aws.source import AwsCatalogSource
from tidepack.adapters.aws.supply import AwsSupply


class AwsCloud(AwsCatalogSource, AwsSupply, AwsLauncher, AwsHealth, AwsNotices):
    pass
