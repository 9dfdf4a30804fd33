"""Checks a request against botocore's model. boto3 itself checks names, types and minimums, but sends the rest."""

import re
from contextlib import suppress

from tests.harness.ec2.wire import AwsError, model

_MODELS = {"servicequotas": "service-quotas"}  # those that IAM names otherwise
_OPEN_ENUMS = ("InstanceType",)  # EC2 gains types faster than the model does


def operation_model(service, operation):
    found = model(_MODELS.get(service, service))
    return found.operation_model(operation) if operation in found.operation_names else None


def validate(action, params):
    service, _, operation = action.partition(":")
    if (found := operation_model(service, operation)) is None:
        raise AwsError("InvalidAction", f"{action} is not in botocore's model")
    if found.input_shape and (problem := next(_problems(found.input_shape, params, operation), None)):
        raise AwsError("InvalidParameterValue" if service == "ec2" else "ValidationException", problem)


def _problems(shape, value, place):
    limits = shape.metadata
    if shape.type_name == "structure":
        yield from (f"{place}.{name} is missing" for name in shape.required_members if name not in value)
        for name, item in value.items():
            if name in shape.members:
                yield from _problems(shape.members[name], item, f"{place}.{name}")
            else:
                yield f"{place}.{name} is unknown"
    elif shape.type_name == "list":
        for index, item in enumerate(value):
            yield from _problems(shape.member, item, f"{place}[{index}]")
    elif shape.type_name == "string":
        if shape.enum and shape.name not in _OPEN_ENUMS and value not in shape.enum:
            yield f"{place}: {value!r} is none of {', '.join(shape.enum)}"
        with suppress(re.error):  # some patterns are for Java only
            if not re.search(limits.get("pattern", ""), value):
                yield f"{place}: {value!r} does not match {limits['pattern']}"
    if "min" in limits or "max" in limits:
        size = len(value) if isinstance(value, str | list | dict) else float(value)
        if not limits.get("min", size) <= size <= limits.get("max", size):
            yield f"{place}: {size} is not from {limits.get('min', 0)} to {limits.get('max', 'any')}"
