"""The objects and events of a scenario while it is being put together."""

from collections import Counter
from collections.abc import Set

from tidepack.manifests.common import Document
from tidepack.recording.fields import PodTemplate
from tidepack.simulation.scenario import Event

# The simulated cluster starts without nodes. It gets this long to catch up with the real one before it is scored.
WARM_UP_SECONDS = 600


def manifest(api_version: str, kind: str, key: str, spec: Document) -> Document:
    """`key` is NAMESPACE/NAME, or the name alone for a kind without namespaces."""
    namespace, _, name = key.rpartition("/")
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


class Script:
    """Its methods take moments on the API server's clock."""

    def __init__(self, start: float, selected: Set[str], zonal_claims: Set[str]) -> None:
        self.start, self.selected, self._zonal_claims = start, selected, zonal_claims
        self.objects: list[Document] = []
        self.events: list[Event] = []
        self.namespaces: set[str] = set()
        self.volume_claims: set[str] = set()
        self._names: Counter[tuple[str, str]] = Counter()

    def second(self, moment: float) -> float:
        return round(WARM_UP_SECONDS + max(moment - self.start, 0), 1)

    def apply(self, moment: float, document: Document) -> None:
        if moment <= self.start:
            self.objects.append(document)
        else:
            self.events.append(Event(self.second(moment), apply=document))

    def delete(self, moment: float, kind: str, key: str) -> None:
        namespace, _, name = key.rpartition("/")
        self.events.append(Event(self.second(moment), namespace or "default", delete=f"{kind}/{name}"))

    def unique(self, kind: str, key: str) -> str:
        """Pods that followed each other under one name may overlap in a simulation, so each gets its own."""
        self._names[kind, key] += 1
        count = self._names[kind, key]
        return key if count == 1 else self.unique(kind, f"{key}-{count}")

    def labels(self, labels: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in labels.items() if key in self.selected}

    def template(self, namespace: str, template: PodTemplate) -> Document:
        """Also notes the namespace and the volume claims that the pod needs."""
        self.namespaces.add(namespace)
        spec = template.spec
        if "volumes" in spec:
            volumes = []
            for volume in spec["volumes"]:
                if "ephemeral" in volume:
                    volumes.append(volume)
                elif (claim := f"{namespace}/{volume['persistentVolumeClaim']['claimName']}") in self._zonal_claims:
                    volumes.append(volume)
                    self.volume_claims.add(claim)
            spec = spec | {"volumes": volumes}
        metadata = {"labels": self.labels(template.labels), "annotations": template.annotations}
        return {"metadata": {field: value for field, value in metadata.items() if value}, "spec": spec}
