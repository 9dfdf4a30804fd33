"""CapacityBuffers, and the PodTemplates that they name."""

from collections.abc import Iterator

from tidepack.manifests.common import Document, Source
from tidepack.manifests.crds.buffers import BUFFER_KIND, read_buffer
from tidepack.manifests.crds.strict import as_document
from tidepack.manifests.kinds import OURS
from tidepack.model.base import InputError
from tidepack.recording.fields import PodTemplate, pick, pod_template, selected_keys, whole
from tidepack.recording.history import History
from tidepack.recording.script import Script, manifest

_TEMPLATE = "PodTemplate"
_BUFFER_SPEC = {
    **whole("replicas", "percentage", "limits"),
    "scalableRef": whole("apiGroup", "kind", "name"),
    "podTemplateRef": whole("name"),
}
# The pods of any other kind are replayed one by one, under other owners.
_REPLAYED = (_TEMPLATE, "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Rollout")


def reduce_buffer(source: Source) -> Document | None:
    if (buffer := read_buffer(source)) is None:
        return None
    if buffer.problem:
        raise InputError(buffer.problem)
    spec: Document = pick(as_document(source)["spec"], _BUFFER_SPEC)
    if (kind := _reference(buffer.key, spec)[0]) not in _REPLAYED:
        raise InputError(f"spec.scalableRef: a simulation has no {kind[:80]} with the same pods")
    return spec


def reduce_pod_template(source: Source) -> PodTemplate | None:
    template = as_document(source).get("template") or {}
    if not template.get("spec"):
        return None
    return pod_template(template | {"spec": template["spec"] | {"volumes": []}})  # a chunk has none


def _reference(key: str, spec: Document) -> tuple[str, str]:
    """The kind and key of the object that gives a buffer's chunks their shape."""
    reference = spec.get("scalableRef") or spec["podTemplateRef"]
    return reference.get("kind", _TEMPLATE), f"{key.partition('/')[0]}/{reference['name']}"


class Buffers:
    def __init__(self) -> None:
        self.specs: History[Document] = History()
        self.templates: History[PodTemplate] = History()  # all of them, since a buffer may name one later

    def references(self, start: float) -> set[tuple[str, str]]:
        return {_reference(key, spec) for _, key, changes in self.specs.since(start) for _, spec in changes if spec}

    def selected_keys(self, start: float) -> set[str]:
        templates = (template for _, changes in self._named_templates(start) for _, template in changes if template)
        return {key for template in templates for key in selected_keys(template.spec)}

    def write(self, script: Script) -> None:
        for key, changes in self._named_templates(script.start):
            for moment, template in changes:
                if template is None:
                    script.delete(moment, _TEMPLATE, key)
                    continue
                document = manifest("v1", _TEMPLATE, key, script.template(key.partition("/")[0], template))
                document["template"] = document.pop("spec")
                script.apply(moment, document)
        for _, key, specs in self.specs.since(script.start):
            script.namespaces.add(key.partition("/")[0])
            for moment, spec in specs:
                if spec is None:
                    script.delete(moment, BUFFER_KIND, key)
                else:
                    script.apply(moment, manifest(OURS, BUFFER_KIND, key, spec))

    def _named_templates(self, start: float) -> Iterator[tuple[str, list[tuple[float, PodTemplate | None]]]]:
        named = self.references(start)
        return ((key, changes) for kind, key, changes in self.templates.since(start) if (kind, key) in named)
