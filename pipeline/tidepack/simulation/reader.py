"""Reads a scenario and the manifests that go with it, and refuses whatever would fail during the run."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from tidepack.manifests.common import Document, Object, Wire, at, decode, within
from tidepack.manifests.conform import type_info
from tidepack.manifests.crds.strict import unknown_fields
from tidepack.manifests.files import controllers
from tidepack.manifests.files.custom import hides
from tidepack.manifests.files.documents import parse, read_objects, read_text
from tidepack.manifests.files.inventory import read_inventory
from tidepack.manifests.files.triage import Triage
from tidepack.model.base import InputError
from tidepack.simulation.cloud.capacity_reservations import check_declared
from tidepack.simulation.events import Identity, Manifests
from tidepack.simulation.objects import KINDS, assumed_objects, identify
from tidepack.simulation.scenario import (
    MAX_EVENTS,
    MAX_FILE_BYTES,
    MAX_PODS,
    START_SECONDS,
    STOP_SECONDS,
    Event,
    Scenario,
    Seconds,
)

T = TypeVar("T")
_ACTIONS = ("scale", "restart", "run", "apply", "delete", "interrupt")
_COUNT = re.compile(r"\d{1,9}%?", re.ASCII)
# The numbers and percentages that the simulated controllers read and the planner does not.
_COUNTS = (
    "spec.minAvailable",
    "spec.maxUnavailable",
    "spec.strategy.rollingUpdate.maxSurge",
    "spec.strategy.rollingUpdate.maxUnavailable",
    "spec.updateStrategy.rollingUpdate.maxUnavailable",
)


class _TimedToleration(Wire):
    toleration_seconds: int = 0


class LoadedScenario(NamedTuple):
    scenario: Scenario  # with its events in order of time, and with every object that the run needs
    warnings: list[str]


def read_scenario(path: str, manifest_paths: Sequence[str] = ()) -> LoadedScenario:
    name = "standard input" if path == "-" else path
    with at(name):
        scenario = _decode(_without_nulls(parse(read_text(path, MAX_FILE_BYTES))))
    return prepare(scenario, name, [(file, _without_nulls(found)) for file, found in read_objects(manifest_paths)])


def _without_nulls(value: Any) -> Any:
    """The parser drops null fields, and this drops empty entries of lists, such as a stray dash in YAML."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return {name: _without_nulls(item) for name, item in value.items()} if isinstance(value, dict) else value


def _decode(documents: list[Any]) -> Scenario:
    if len(documents) != 1 or not isinstance(document := documents[0], dict) or "kind" in document:
        raise InputError("expected a scenario, which is one map with `seconds`, `objects` and `events`; name it first")
    if not isinstance(events := document.get("events", []), list):
        raise InputError("events: expected a list")
    if len(events) > MAX_EVENTS:
        raise InputError(f"it has {len(events):,} events, and the limit is {MAX_EVENTS:,}")
    scenario, decoded = _strictly(document | {"events": []}, Scenario), []
    for index, event in enumerate(events):
        with at(_name_of_event(index, event)):
            decoded.append(_strictly(event, Event))
    return replace(scenario, events=tuple(decoded))


def _strictly(document: object, kind: type[T]) -> T:
    if not isinstance(document, dict):
        raise InputError("expected a map")
    for problem in unknown_fields(document, type_info(kind), ""):
        raise InputError(problem.removeprefix("."))
    return decode(document, kind)


def _name_of_event(index: int, event: Any) -> str:
    moment = f"{event.at:.10g}" if isinstance(event, Event) else event.get("at") if isinstance(event, dict) else None
    return f"events[{index}]" + (f" (at {moment[:20]})" if isinstance(moment, str) else "")


def prepare(scenario: Scenario, name: str, more: Sequence[tuple[str, Document]] = ()) -> LoadedScenario:
    """`more` is further manifests with their files. If there is a NodePool among them, the scenario's pools go."""
    if scenario.warm_up_seconds >= scenario.seconds:
        raise InputError(f"{name}: seconds must be more than warmUpSeconds, or nothing is left to score")
    with at(name):
        check_declared(scenario.capacity_reservations)
    new_pools = any(manifest["kind"] == "NodePool" for _, manifest in more)
    own = [(f"{name}: objects[{index}]", _with_kind(found)) for index, found in enumerate(scenario.objects)]
    objects, warnings = _read_objects([e for e in own if not (new_pools and e[1]["kind"] == "NodePool")], more)
    numbered = sorted(enumerate(scenario.events), key=lambda entry: entry[1].at)
    numbered = [entry for entry in numbered if not (new_pools and _concerns_pool(entry[1]))]
    manifests = Manifests(objects)
    wanted = {identity: _replicas(manifest) for identity, manifest in manifests.current.items()}
    if (total := sum(wanted.values())) > MAX_PODS:
        raise InputError(f"{name}: its objects have {total:,} pods, and the limit is {MAX_PODS:,}")
    for index, event in numbered:
        with at(f"{name}: {_name_of_event(index, event)}"):
            _check_event(event, scenario.seconds)
            if event.interrupt is None:
                identity, manifest = manifests.take(event)
                pods = _replicas(manifest) if manifest else 0
                total += pods - wanted.pop(identity, 0)
                if total > MAX_PODS:
                    raise InputError(f"it brings the cluster to {total:,} pods, and the limit is {MAX_PODS:,}")
                if event.seconds is None:
                    wanted[identity] = pods
                else:  # pods that end by themselves do not add up
                    total -= pods
    events = tuple(event for _, event in numbered)
    bounds = () if more else scenario.lower_bounds  # they were worked out for other objects
    return LoadedScenario(replace(scenario, objects=tuple(objects), events=events, lower_bounds=bounds), warnings)


def _with_kind(manifest: Document) -> Document:
    return manifest if isinstance(manifest.get("kind"), str) else manifest | {"kind": ""}


def _read_objects(
    own: Sequence[tuple[str, Document]], more: Sequence[tuple[str, Document]]
) -> tuple[list[Document], list[str]]:
    warnings: list[str] = []
    triage, entries = Triage(warnings), dict[Identity, tuple[str, Document]]()
    for place, manifest in (*own, *more):
        with at(place):
            if not triage.is_read(place, manifest):
                continue
            if manifest["kind"] not in KINDS:
                warnings.append(f"{place}: {manifest['kind']} is not simulated, so it is left out.")
            elif not _has_own_controller(manifest):
                _check_manifest(manifest)
                if not (earlier := entries.get(identify(manifest))) or not hides(earlier[1], manifest):
                    entries[identify(manifest)] = place, manifest
    triage.finish()
    inventory = read_inventory(entries.values())
    objects = [manifest for _, manifest in entries.values()]
    return [*objects, *assumed_objects(inventory, set(entries))], warnings + inventory.warnings


def _has_own_controller(manifest: Document) -> bool:
    """In a dump of a cluster, a Deployment stands for its ReplicaSets and their pods."""
    return decode(manifest, Object).metadata.controller.partition("/")[0] in KINDS


def _check_event(event: Event, seconds: float) -> None:
    actions = [action for action in _ACTIONS if getattr(event, action) not in ("", None)]
    if len(actions) != 1:
        found = " and ".join(actions) or "none"
        raise InputError(f"an event has exactly one of {', '.join(_ACTIONS)}; this one has {found}")
    if bool(event.scale) != (event.replicas is not None):
        raise InputError("`scale` and `replicas` go together")
    if event.seconds is not None and event.run is None:
        raise InputError("`seconds` goes with `run` only")
    if event.at > seconds:
        raise InputError(f"the scenario ends before it, at {seconds:.10g}")
    if (manifest := event.apply if event.run is None else event.run) is not None:
        kinds = list(KINDS) if event.run is None else ["Pod", "Job"]
        if manifest.get("kind") not in kinds:
            raise InputError(f"{actions[0]}.kind: expected one of {', '.join(kinds)}")
        with at(actions[0]):
            _check_manifest(manifest)
        read_inventory([(actions[0], _with_one_replica(manifest))])


def _with_one_replica(manifest: Document) -> Document:
    """Reading a controller makes all of its pods, and one is enough to check the template."""
    if manifest["kind"] not in controllers.KINDS:
        return manifest
    counts = {field: 1 for field in ("replicas", "parallelism") if field in manifest["spec"]}
    return manifest | {"spec": manifest["spec"] | counts}


def _check_manifest(manifest: Document) -> None:
    """Checks what the simulator reads and `tidepack plan` does not."""
    meta = decode(manifest, Object).metadata
    if not meta.name or "/" in meta.name + meta.namespace:
        raise InputError("metadata.name is missing" if not meta.name else "metadata: a name cannot hold a slash")
    with at(f"{manifest['kind']} {meta.name[:80]}"):
        _replicas(manifest)
        for path in _COUNTS:
            if (value := _field(manifest, path)) is not None and not _COUNT.fullmatch(str(value)):
                raise InputError(f"{path}: expected a number or a percentage, found {str(value)[:40]!r}")
        pod = manifest if manifest["kind"] == "Pod" else _field(manifest, "spec.template") or {}
        if not isinstance(pod, dict):
            raise InputError("spec.template: expected a map")
        if _field(pod, "spec.nodeClassRef.name") == "":
            raise InputError("spec.template.spec.nodeClassRef.name is empty")
        for key, value in decode(pod, Object).metadata.annotations.items():
            if key in (START_SECONDS, STOP_SECONDS):
                with at(key):
                    decode({"seconds": value}, _Duration)
        with within("tolerations"):
            decode({"items": _field(pod, "spec.tolerations") or []}, _Tolerations)


class _Duration(Wire):
    seconds: Seconds


class _Tolerations(Wire):
    items: list[_TimedToleration]


def _field(document: Any, path: str) -> Any:
    names = path.split(".")
    for depth, name in enumerate(names):
        if document is None:
            return None
        if not isinstance(document, dict):
            raise InputError(f"{'.'.join(names[:depth])}: expected a map")
        document = document.get(name)
    return document


def _replicas(manifest: Document) -> int:
    if manifest["kind"] in controllers.KINDS:
        return controllers.read_controller(manifest).replicas
    return int(manifest["kind"] == "Pod")


def _concerns_pool(event: Event) -> bool:
    named = (event.delete or event.scale).lower()
    return (event.apply or {}).get("kind") == "NodePool" or named.startswith("nodepool/")
