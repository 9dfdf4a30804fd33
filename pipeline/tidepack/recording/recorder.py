"""Takes in what the watches report, and makes a scenario of it at any time."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple

from msgspec.structs import replace

from tidepack.manifests.common import Document, format_time
from tidepack.manifests.crds.commitments import COMMITMENT
from tidepack.manifests.kinds import OURS, Resource
from tidepack.model import labels as keys
from tidepack.model.base import counted, digest
from tidepack.model.catalog import Catalog
from tidepack.model.nodes import Node
from tidepack.recording import resources
from tidepack.recording.buffers import Buffers
from tidepack.recording.fields import claim_spec, selected_keys
from tidepack.recording.history import History
from tidepack.recording.limits import end_within_limits
from tidepack.recording.nodes import Nodes
from tidepack.recording.pods import Pods
from tidepack.recording.pools import STAND_IN, default_class, stand_in_pools
from tidepack.recording.prices import on_simulated_clock
from tidepack.recording.script import WARM_UP_SECONDS, Script, manifest
from tidepack.recording.workloads import Workloads
from tidepack.simulation.scenario import Recorded, Scenario

_SHORTEST_SECONDS = 0.1  # a scenario must outlast its warm-up
_STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": STAND_IN, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "ebs.csi.aws.com",
    "volumeBindingMode": "WaitForFirstConsumer",
}


class Recording(NamedTuple):
    scenario: Scenario
    warnings: list[str]
    full: bool  # it was cut short at the size limit


class Recorder:
    """Moments are on the API server's clock and never go back. What is observed up to `start` exists at second 0."""

    def __init__(self, catalog: Catalog) -> None:
        self.start = math.inf
        self.pods, self.nodes = Pods(), Nodes(catalog)
        self._workloads = Workloads(self.pods)
        self._specs: History[Document] = History()  # of pools, classes, commitments, overlays and PodDisruptionBudgets
        self._buffers = Buffers()
        self._present: dict[Resource, dict[str, Any]] = defaultdict(dict)
        self._namespaces: dict[str, dict[str, str]] = {}
        self._zonal_claims: set[str] = set()
        self._selected: set[str] = set()
        self._pod_specs: dict[str, Document] = {}

    def observe(self, now: float, resource: Resource, key: str, value: Any) -> None:
        """`value` is from the resource's reader, or None for an object that is gone."""
        if value is None:
            self._present[resource].pop(key, None)
        else:
            self._present[resource][key] = value = self._share_spec(value)
        if resource is resources.PODS:
            self.pods.observe(now, self.start, key, value)
        elif resource is resources.NODES:
            self.nodes.observe(now, key, value)
        elif resource in resources.NODE_CLAIMS:
            self.nodes.observe_claim(value)
        elif resource in resources.WORKLOADS:
            self._selected.update(selected_keys(value.spec) if value else ())
            self._workloads.observe(now, resource.name, key, value)
        elif resource is resources.BUDGETS:
            self._selected.update(selected_keys(value or {}))
            self._specs.note(now, resource.name, key, value)
        elif resource is resources.NAMESPACES:
            self._namespaces |= {key: value} if value else {}
        elif resource is resources.VOLUME_CLAIMS:
            self._zonal_claims.update([key] if value else ())
        elif resource is resources.POD_TEMPLATES:
            self._buffers.templates.note(now, resource.name, key, value)
        else:
            specs = (self._present[namesake].get(key) for namesake in resources.NAMESAKES[resource.name])
            history = self._buffers.specs if resource in resources.BUFFERS else self._specs
            history.note(now, resource.name, key, next((spec for spec in specs if spec is not None), None))

    def observe_list(self, now: float, resource: Resource, listed: Set[str]) -> None:
        """Whatever a complete list lacks was deleted while the watch was down."""
        for key in [key for key in self._present[resource] if key not in listed]:
            self.observe(now, resource, key, None)

    def _share_spec(self, value: Any) -> Any:
        """A day can have many thousands of pods with the same spec, which is then held once."""
        if not isinstance(value, resources.ObservedPod | resources.ObservedWorkload):
            return value
        spec = value.template.spec
        if (name := digest(spec)) not in self._pod_specs:
            self._pod_specs[name] = spec
            self._selected.update(selected_keys(spec))
        return value._replace(template=value.template._replace(spec=self._pod_specs[name]))

    def recording(self, end: float) -> Recording:
        script = Script(self.start, self._selected | self._buffers.selected_keys(self.start), self._zonal_claims)
        self._workloads.write(script, self._buffers.references(self.start))
        self.pods.write(script, end)
        self._buffers.write(script)
        warnings = [*self._write_specs(script, end), *self.nodes.warnings()]
        warnings += _omissions(self.nodes.between(self.start, end), len(self.pods.gangs))
        scenario = Scenario(
            seconds=script.second(max(end, self.start + _SHORTEST_SECONDS)),
            warm_up_seconds=WARM_UP_SECONDS,
            description=f"Recorded from {format_time(self.start)}, which is second {WARM_UP_SECONDS}.",
            objects=(*self._prerequisites(script), *script.objects),
            events=tuple(sorted(script.events, key=lambda event: event.at)),
            timings=self.nodes.timings(self.start),
            recorded=self._recorded(script, end),
        )
        if (limit := end_within_limits(scenario)) == math.inf:
            return Recording(scenario, warnings, full=False)
        seconds = round(max(limit, WARM_UP_SECONDS + _SHORTEST_SECONDS), 1)
        events = tuple(event for event in scenario.events if event.at < limit)
        recorded = self._recorded(script, self.start + seconds - WARM_UP_SECONDS)
        warnings.append("The recording ends early, because a longer one would pass the size limit of a scenario.")
        return Recording(replace(scenario, seconds=seconds, events=events, recorded=recorded), warnings, full=True)

    def _recorded(self, script: Script, end: float) -> Recorded:
        return Recorded(
            costs=tuple(change for change in self.nodes.costs(script) if change.at <= script.second(end)),
            evictions=sum(moment <= end for moment in self.pods.evictions),
            nodes_launched=len(self.nodes.between(self.start, end)),  # a simulation has to launch the first ones too
        )

    def _write_specs(self, script: Script, end: float) -> list[str]:
        """Returns the warnings."""
        names, used_classes = defaultdict[str, set[str]](set), set[str]()
        for kind, key, changes in self._specs.since(self.start):
            names[kind].add(key)
            for moment, spec in changes:
                if spec is None:
                    script.delete(moment, kind, key)
                    continue
                written = on_simulated_clock(spec, script) if kind == COMMITMENT else spec
                script.apply(moment, manifest("policy/v1" if "/" in key else OURS, kind, key, written))
                if kind == "NodePool":
                    used_classes.add(spec["template"]["spec"]["nodeClassRef"]["name"])
        pools = names["NodePool"]
        others = [node for node in self.nodes.between(self.start, end) if node.labels.get(keys.POOL) not in pools]
        stand_ins = stand_in_pools(others, script.selected, beside_real_pools=bool(pools))
        free_names = (name for number in itertools.count(1) if (name := f"{STAND_IN}-{number}") not in pools)
        script.objects += [manifest(OURS, "NodePool", next(free_names), spec) for spec in stand_ins]
        for name in sorted((used_classes | ({STAND_IN} if stand_ins else set())) - names["EC2NodeClass"]):
            script.objects.append(manifest(OURS, "EC2NodeClass", name, default_class()))
        return list(_pool_warnings(bool(pools), len(others), len(stand_ins), used_classes - names["EC2NodeClass"]))

    def _prerequisites(self, script: Script) -> Iterator[Document]:
        for name in sorted(script.namespaces):
            labels = script.labels(self._namespaces.get(name, {}))
            yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        yield _STORAGE_CLASS
        yield from (manifest("v1", "PersistentVolumeClaim", key, claim_spec()) for key in sorted(script.volume_claims))


def _omissions(nodes: Iterable[Node], gangs: int) -> Iterator[str]:
    if reserved := sum(node.labels.get(keys.CAPACITY_TYPE) == keys.RESERVED for node in nodes):
        yield (
            f"Capacity reservations are not recorded, so the recorded cost has {counted(reserved, 'reserved node')} at "
            "the on-demand price. In a simulation, a pool that allows only reserved nodes launches none."
        )
    if gangs:
        yield f"Gangs are not recorded, so a simulation takes the pods of {counted(gangs, 'gang')} one by one."


def _pool_warnings(has_pools: bool, other_nodes: int, stand_ins: int, missing_classes: Iterable[str]) -> Iterator[str]:
    if not has_pools:
        instead = f"{counted(stand_ins, 'pool')} made from the nodes' labels and taints" if stand_ins else "a default"
        yield f"No NodePool was found, so a simulation uses {instead}. Give `tidepack simulate` your own with -f."
    elif other_nodes:
        yield (
            f"The recorded cost includes {counted(other_nodes, 'node')} outside the NodePools. "
            f"A simulation buys nodes for their pods too, and has {counted(stand_ins, 'extra pool')} for that."
        )
    for name in sorted(missing_classes):
        yield f"EC2NodeClass {name} was not found, so it is recorded as AL2023 with default settings."
