"""Shorthands for reading objects as `tidepack plan` does."""

import pytest

from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.base import InputError
from tidepack.model.records import Kind

GI, MI = 1 << 30, 1 << 20


def inventory(*objects, **options):
    return read_inventory((("in.yaml", item) for item in objects), **options)


def pods(*objects):
    return {pod.key: pod for pod in inventory(*objects).records[Kind.POD].values()}


def refusal(read, *args):
    with pytest.raises(InputError) as caught:
        read(*args)
    return str(caught.value)


def manifest(kind, name, api_version="v1", metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def container(requests=None, limits=None, **fields):
    return {"name": "main", "resources": {"requests": requests or {}, "limits": limits or {}}, **fields}


def bare_pod(*containers, **spec):
    return manifest("Pod", "p", spec={"containers": list(containers) or [container()], **spec})
