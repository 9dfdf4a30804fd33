"""AWS's wire formats, driven by botocore's service models, so that handlers see what boto3's callers see."""

import functools
import json
import secrets
import uuid
from datetime import datetime
from xml.sax.saxutils import escape

import botocore.session

REGION = "us-east-1"
ACCOUNT = "123456789012"
ZONE_IDS = {"us-east-1a": "use1-az6", "us-east-1b": "use1-az1", "us-east-1c": "use1-az2"}
ZONES = tuple(ZONE_IDS)

STATUS = {
    "RequestLimitExceeded": 503,
    "Unavailable": 503,
    "ServiceUnavailable": 503,
    "InternalError": 500,
    "InternalFailure": 500,
    "InsufficientInstanceCapacity": 500,
    "AuthFailure": 401,
    "UnauthorizedOperation": 403,
    "AccessDenied": 403,
    "DryRunOperation": 412,
}


class AwsError(Exception):
    def __init__(self, code, message, status=None):
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status = code, message, status or STATUS.get(code, 400)


def new_id(prefix):
    return f"{prefix}-0{secrets.token_hex(8)}"


@functools.cache
def model(service):
    return botocore.session.get_session().get_service_model(service)


def parse_query(service, operation, fields):
    """Turns `A.1.B=x` form fields back into the arguments that boto3 was given."""
    tree = {}
    for key, value in fields.items():
        *parents, leaf = key.split(".")
        node = tree
        for part in parents:
            node = node.setdefault(part, {})
        node[leaf] = value
    shape = model(service).operation_model(operation).input_shape
    return _parse(shape, tree, service == "ec2") if shape else {}


def _parse(shape, node, ec2):
    match shape.type_name:
        case "structure":
            names = ((name, member, _query_name(name, member, ec2)) for name, member in shape.members.items())
            return {name: _parse(member, node[key], ec2) for name, member, key in names if key in node}
        case "list":
            items = node.get("member", node) if node else {}
            return [_parse(shape.member, items[index], ec2) for index in sorted(items, key=int)]
        case "integer" | "long":
            return int(node)
        case "double" | "float":
            return float(node)
        case "boolean":
            return node == "true"
        case "timestamp":
            return datetime.fromisoformat(node)
    return node


def _query_name(name, member, ec2):
    name = member.serialization.get("name", name)
    return member.serialization.get("queryName", name[0].upper() + name[1:]) if ec2 else name


def encode(service, operation, result):
    """(status, headers, body) of a success."""
    if service != "ec2":
        return 200, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(result).encode()
    shape = model("ec2").operation_model(operation).output_shape
    inner = _xml(shape, result) if shape else "<return>true</return>"
    body = f"<{operation}Response><requestId>{uuid.uuid4()}</requestId>{inner}</{operation}Response>"
    return 200, {"Content-Type": "text/xml"}, body.encode()


def _xml(shape, value):
    match shape.type_name:
        case "structure":
            parts = []
            for name, item in value.items():
                if item is not None and (member := shape.members.get(name)):
                    tag = member.serialization.get("name", name)
                    parts.append(f"<{tag}>{_xml(member, item)}</{tag}>")
            return "".join(parts)
        case "list":
            return "".join(f"<item>{_xml(shape.member, item)}</item>" for item in value)
        case "boolean":
            return "true" if value else "false"
    return value.isoformat() if isinstance(value, datetime) else escape(str(value))


def encode_error(service, error):
    detail = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    if service == "ec2":
        body = f"<Response><Errors>{detail}</Errors><RequestID>{uuid.uuid4()}</RequestID></Response>"
    elif service in ("iam", "sts"):
        body = f"<ErrorResponse>{detail}</ErrorResponse>"
    else:
        headers = {"Content-Type": "application/x-amz-json-1.1", "x-amzn-ErrorType": error.code}
        return error.status, headers, json.dumps({"__type": error.code, "message": error.message}).encode()
    return error.status, {"Content-Type": "text/xml"}, body.encode()
