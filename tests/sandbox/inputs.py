"""Reads and checks the sandbox's files before anything is started."""

from pydantic import ValidationError
from pydantic.alias_generators import to_camel, to_snake

from tests.harness.ec2 import ZONES
from tests.harness.ec2.catalog import specs
from tidepack.manifests.common import at
from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.documents import parse, read_objects, read_text
from tidepack.model.base import InputError
from tidepack.stages.settings import PipelineSettings


def read_pools_and_classes(paths):
    """Returns them as tidepack's objects, and a line for each thing that tidepack cannot carry over."""
    objects, warnings = {}, []
    for file, document in (found for path in paths for found in _objects(path)):
        if document.get("kind") in ("NodePool", "EC2NodeClass"):
            converted, losses = convert([(file, document)])
            if losses and not converted:
                raise InputError(losses[0].removesuffix("; the whole object is left out"))
            objects |= {(found["kind"], found["metadata"]["name"]): (file, found) for found in converted}
            warnings += losses
    pools = {name: entry for (kind, name), entry in objects.items() if kind == "NodePool"}
    if not pools:
        raise InputError(f"{', '.join(paths)}: there is no NodePool of Karpenter's or tidepack's")
    for name, (file, pool) in pools.items():
        node_class = pool["spec"]["template"]["spec"]["nodeClassRef"]["name"]
        if ("EC2NodeClass", node_class) not in objects:
            raise InputError(
                f"{file}: NodePool {name}: spec.template.spec.nodeClassRef: no file holds the EC2NodeClass {node_class}"
            )
    return [found for _, found in objects.values()], warnings


def _objects(path):
    """A scenario is one document without a kind, which keeps its manifests under `objects`."""
    for file, document in read_objects([path]):
        if document["kind"] or "objects" not in document:
            yield file, document
            continue
        listed = document["objects"]
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InputError(f"{file}: objects: expected a list of Kubernetes objects")
        yield from ((file, item) for item in listed)
        if file == path or path == "-":  # In a folder, other files follow.
            return


def read_settings(path):
    """Only those that shape the pipeline. The others say where things are, and the sandbox decides that."""
    settings = {}
    with at(path):
        for document in filter(None, parse(read_text(path))):
            if not isinstance(document, dict):
                raise InputError("settings are a map of names to values")
            settings |= {to_snake(name): value for name, value in document.items()}
        for name in settings.keys() - PipelineSettings.model_fields.keys():
            raise InputError(f"{to_camel(name)}: the sandbox takes only settings of planning and disruption")
        try:
            PipelineSettings(**settings)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{to_camel(str(first['loc'][0]))}: {first['msg']}") from None
    return settings


def read_types(path):
    """The catalog's instance types, if the EC2 double can offer each exactly as listed."""
    types = read_catalog(path).types
    for kind in types:
        if not (spec := specs().get(kind.name)):
            raise InputError(f"{path}: {kind.name}: the EC2 double has no description of this type; remove its row")
        if foreign := [zone for zone in kind.zones if zone not in ZONES]:
            raise InputError(f"{path}: {kind.name}: zones: the sandbox has {', '.join(ZONES)}, but not {foreign[0]}")
        sizes = {"vcpus": spec["VCpuInfo"]["DefaultVCpus"], "memory_mib": spec["MemoryInfo"]["SizeInMiB"]}
        for column, real in sizes.items():
            if getattr(kind, column) != real:
                raise InputError(f"{path}: {kind.name}: {column}: this type has {real}, not {getattr(kind, column)}")
    return types
