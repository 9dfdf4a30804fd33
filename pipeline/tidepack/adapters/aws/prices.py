"""On-demand prices from the Pricing API, and spot prices from EC2."""

import json
import threading
import time
from concurrent.futures import Future
from datetime import UTC, datetime

import structlog

from tidepack.adapters.aws.api import Aws
from tidepack.ports.errors import BusyError

log = structlog.get_logger()
_LINUX = {"operatingSystem": "Linux", "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand"}
_ALIKE_BY_CHANCE = 10  # up to this many types may have the same spot price by chance
_PRODUCTS = (("Shared", "Compute Instance"), ("Dedicated", "Compute Instance (bare metal)"))
_FIRST_ANSWER_SECONDS = 5
_LEAST_WAIT_SECONDS = 1.5  # on a starved machine, loading the clients alone can take longer than that


class OnDemandPrices:
    """Starts reading them at once, in a thread of its own.

    A private cluster has no route to the Pricing API, and its first launch must not wait for every retry to time out.
    """

    def __init__(self, aws: Aws) -> None:
        self._aws, self._deadline = aws, time.monotonic() + _FIRST_ANSWER_SECONDS
        self._answered, self._prices = threading.Event(), Future[dict[str, float]]()
        threading.Thread(target=self._run, name="pricing", daemon=True).start()

    def result(self) -> dict[str, float]:
        """By instance type. Once the API has begun to answer, this waits for all of its pages."""
        if not self._answered.wait(max(self._deadline - time.monotonic(), _LEAST_WAIT_SECONDS)):
            raise BusyError(f"the Pricing API gave no answer within {_FIRST_ANSWER_SECONDS} seconds")
        return self._prices.result()

    def _run(self) -> None:
        try:
            self._prices.set_result(self._read())
        except Exception as error:  # `result` raises it in the caller's thread
            self._prices.set_exception(error)
        self._answered.set()

    def _read(self) -> dict[str, float]:
        aws, prices = self._aws, {}
        for tenancy, family in _PRODUCTS:
            wanted = _LINUX | {"regionCode": aws.region, "tenancy": tenancy, "productFamily": family}
            matches = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
            for text in aws.pages("pricing", "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=matches):
                self._answered.set()
                product = json.loads(text)
                for term in product.get("terms", {}).get("OnDemand", {}).values():
                    for dimension in term["priceDimensions"].values():
                        if price := float(next(iter(dimension["pricePerUnit"].values()), 0)):
                            prices[product["product"]["attributes"].get("instanceType", "")] = price
        if not prices:
            raise BusyError(f"the Pricing API lists no prices for {aws.region}")
        return prices


def spot_prices(aws: Aws) -> dict[str, dict[str, float]]:
    """By instance type and zone."""
    products = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
    history = aws.pages(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        StartTime=datetime.now(UTC),
        ProductDescriptions=products,
    )
    prices: dict[str, dict[str, float]] = {}
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        if price := float(entry["SpotPrice"]):
            prices.setdefault(entry["InstanceType"], {})[entry["AvailabilityZone"]] = price
    distinct = {price for by_zone in prices.values() for price in by_zone.values()}
    if len(distinct) == 1 and len(prices) > _ALIKE_BY_CHANCE:
        log.warning(
            "every spot price is the same, as from an emulator; plans with them mean nothing", price=min(distinct)
        )
    return prices
