"""An account's Reserved Instances and Savings Plans, served over HTTP as botocore's models describe them."""

import json
from datetime import UTC, datetime

from botocore.validate import ParamValidator

from tests.harness.ec2.server import Server
from tests.harness.ec2.wire import REGION, AwsError, encode, encode_error, model

YEAR = 31_536_000
END = datetime(2031, 3, 1, tzinfo=UTC)
_PAGE = 2  # AWS may return fewer results than were asked for


class CommitmentsApi:
    """A context manager. An action that is not in `allowed` is refused, as IAM would."""

    def __init__(self, allowed):
        self.allowed, self.reserved, self.plans, self.rates = set(allowed), [], [], {}

    def __enter__(self):
        self._server = Server(self._answer)
        self.url = self._server.url
        return self

    def __exit__(self, *_):
        self._server.stop()

    def reserve(self, name, instance_type, count, *, upfront=0.0, hourly=0.0, zone=None, **more):
        found = {
            "ReservedInstancesId": name,
            "InstanceType": instance_type,
            "InstanceCount": count,
            "Duration": YEAR,
            "End": END,
            "FixedPrice": upfront,
            "UsagePrice": 0.0,
            "RecurringCharges": [{"Amount": hourly, "Frequency": "Hourly"}] if hourly else [],
            "ProductDescription": "Linux/UNIX",
            "InstanceTenancy": "default",
            "State": "active",
            "Scope": "Availability Zone" if zone else "Region",
        }
        self.reserved.append(found | ({"AvailabilityZone": zone} if zone else {}) | more)

    def plan(self, name, commitment, rates, plan_type="Compute", **more):
        """Beside each rate come dearer ones for what is no ordinary Linux instance of the region."""
        fields = {"savingsPlanId": name, "savingsPlanType": plan_type, "commitment": f"{commitment:.8f}"}
        self.plans.append(fields | {"state": "active", "currency": "USD", "end": "2031-03-01T00:00:00.000Z"} | more)
        others = (
            {"usage": "UnusedBox"},
            {"usage": "DedicatedUsage", "tenancy": "dedicated"},
            {"usage": "EU-BoxUsage", "region": "eu-west-1"},
            {"operation": "RunInstances:0002", "productDescription": "Windows"},
        )
        self.rates[name] = [_rate(kind, rate) for kind, rate in rates.items()]
        self.rates[name] += [_rate(kind, 2 * rate, **other) for kind, rate in rates.items() for other in others]

    def _answer(self, call, request):
        service, _, operation = call.action.partition(":")
        operation = operation.removeprefix("POST /")
        try:
            if f"{service}:{operation}" not in self.allowed:
                code = "UnauthorizedOperation" if service == "ec2" else "AccessDeniedException"
                raise AwsError(code, f"You are not authorized to perform {service}:{operation}", 403)
            reply = getattr(self, operation)(call.params if service == "ec2" else json.loads(request[3]))
        except AwsError as error:
            return encode_error(service, error)
        problems = ParamValidator().validate(reply, model(service).operation_model(operation).output_shape)
        assert not problems.has_errors(), problems.generate_report()
        return encode(service, operation, reply)

    def DescribeReservedInstances(self, params):
        states = {found["Name"]: found["Values"] for found in params.get("Filters", ())}.get("state")
        return {"ReservedInstances": [found for found in self.reserved if not states or found["State"] in states]}

    def DescribeSavingsPlans(self, params):
        plans = [plan for plan in self.plans if plan["state"] in params.get("states", [plan["state"]])]
        return _page("savingsPlans", plans, params)

    def DescribeSavingsPlanRates(self, params):
        if params["savingsPlanId"] not in self.rates:
            raise AwsError("ResourceNotFoundException", "The Savings Plan does not exist", 404)

        def selected(rate):
            fields = rate | {entry["name"]: entry["value"] for entry in rate["properties"]}
            return all(fields[wanted["name"]] in wanted["values"] for wanted in params.get("filters", ()))

        return _page("searchResults", list(filter(selected, self.rates[params["savingsPlanId"]])), params)


def _rate(instance_type, rate, usage="BoxUsage", operation="RunInstances", **properties):
    usual = {"region": REGION, "instanceType": instance_type, "productDescription": "Linux/UNIX", "tenancy": "shared"}
    return {
        "rate": str(rate),
        "currency": "USD",
        "unit": "Hrs",
        "productType": "EC2",
        "serviceCode": "AmazonEC2",
        "usageType": f"{usage}:{instance_type}",
        "operation": operation,
        "properties": [{"name": name, "value": value} for name, value in (usual | properties).items()],
    }


def _page(field, items, params):
    if not 1 <= params.get("maxResults", 1) <= 1000:
        raise AwsError("ValidationException", "maxResults must be between 1 and 1000")
    start = int(params.get("nextToken", 0))
    more = {"nextToken": str(start + _PAGE)} if start + _PAGE < len(items) else {}
    return {field: items[start : start + _PAGE]} | more
