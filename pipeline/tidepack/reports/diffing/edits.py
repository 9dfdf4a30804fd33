"""The objects of a file as edits to a running cluster, and the nodes that each edited field drifts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tidepack.manifests.common import Document, Object, at, decode
from tidepack.manifests.crds.changes import FieldChange, changed, changes, fields_of
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.files.custom import custom_kind, qualified_kind
from tidepack.manifests.files.triage import RECORDED, Triage
from tidepack.manifests.foreign.draft import NODE_CLASS, POOL, group_of, name_of
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.drift import drift_cause
from tidepack.reports.diffing.capacity_reservations import supply_after
from tidepack.reports.diffing.placement import network_after
from tidepack.reports.diffing.resolution import resolved_after
from tidepack.reports.diffing.running import Objects, RunningCluster, as_stored
from tidepack.state.cluster import ClusterState

_COMPARED = "NodePool, EC2NodeClass, Commitment, NodeOverlay or CapacityBuffer"


class Edit(NamedTuple):
    kind: str
    name: str
    document: Document  # as it would be stored
    fields: list[FieldChange]
    is_new: bool


class Culprit(NamedTuple):
    """A field that drifts a node."""

    edit: Edit
    field: str
    certain: bool  # it does not rest on a guess of what a selector finds


def read_proposal(objects: Iterable[tuple[str, Document]], warnings: list[str]) -> Objects:
    """Refuses whatever the pipeline would refuse."""
    proposal, others = Objects(), 0
    for file, document in objects:
        kind, custom = qualified_kind(document), custom_kind(document)
        if kind not in (POOL, NODE_CLASS) and not (custom and custom.spec):
            with at(file):
                Triage([]).is_read(file, document)  # refuses a misspelt kind or group
            others += 1
            continue
        with at(f"{file}: {document['kind']} {name_of(document)}".strip()):
            if not custom and group_of(document) != keys.GROUP:
                raise InputError(f"apiVersion: tidepack follows only {keys.GROUP}/v1; `tidepack convert` writes that")
            if not (meta := decode(document, Object).metadata).name:
                raise InputError("metadata.name is missing")
            resource = RESOURCES[RECORDED[kind]]
            (custom or resource).read(document)
        name = resource.key(meta)
        if (kind, name) in proposal and _fields(proposal[kind, name]) != _fields(document):
            warnings.append(f"{file}: {kind} {name} is given twice; the later one counts.")
        proposal[kind, name] = document
    if not proposal:
        raise InputError(f"the files hold no {_COMPARED}; a dump of the cluster goes after --dump")
    if others:
        warnings.append(f"Only a {_COMPARED} is compared, so {counted(others, 'other object')} had no effect.")
    return proposal


def edits_to(cluster: RunningCluster, proposal: Objects) -> Iterator[Edit]:
    for (kind, name), document in proposal.items():
        old = cluster.objects.get((kind, name))
        fields = list(changes(_fields(old) if old else {}, _fields(document)))
        if fields or not old:
            stored = changed(old, fields, document) if old and kind in (POOL, NODE_CLASS) else document
            yield Edit(kind, name, stored, fields, is_new=old is None)


def hidden_edits(cluster: RunningCluster, edits: Sequence[Edit]) -> Iterator[str]:
    present = {*cluster.objects, *((edit.kind, edit.name) for edit in edits)}
    for edit in edits:
        if (ours := edit.document["kind"]) != edit.kind and (ours, edit.name) in present:
            yield f"{edit.kind} {edit.name} has no effect, as tidepack's {ours} of the same name hides it."


def _fields(document: Document) -> Document:
    return custom.fields(document) if (custom := custom_kind(document)) else fields_of(document)


def apply(state: ClusterState, today: ClusterState, kind: str, document: Document) -> dict[str, str]:
    """Stores the object in `state`. Returns what had to be guessed, by field."""
    if custom := custom_kind(document):
        state.set(custom.record, custom.key(document), custom.read(document))
        return {}
    if kind == POOL:
        pool = read_pool(document)
        state.set(Kind.POOL, pool.name, pool)
        return {}
    new = read_node_class(as_stored(document, today))
    old, found = today.node_classes.get(new.name), today.resolved.get(new.name)
    resolved, guesses = resolved_after(old, found, new, today.catalog)
    state.set(Kind.NODE_CLASS, new.name, new)
    state.set(Kind.RESOLVED, new.name, resolved)
    network, guess = network_after(new, today)
    state.set(Kind.RESOLVED_NETWORK, new.name, network)
    guesses |= guess
    supply, guess = supply_after(state.reservation_supply or today.reservation_supply, old, new)
    state.set(Kind.RESERVATION_SUPPLY, ONLY, supply)
    guesses |= guess
    return guesses


def culprits(
    cluster: RunningCluster, edits: Sequence[Edit], drifting: Iterable[str], now: float
) -> dict[str, list[Culprit]]:
    """Makes each change on its own, and asks the pipeline's drift detection which of the NodeClaims it drifts."""
    today, found = cluster.state, defaultdict(list)
    claims = [today.claims[name] for name in drifting]
    settings = [record for record in today.records() if record[0] in (Kind.POOL, Kind.NODE_CLASS, Kind.RESOLVED)]
    for edit in (edit for edit in edits if edit.kind in (POOL, NODE_CLASS)):
        own = [claim for claim in claims if edit.name == (claim.pool if edit.kind == POOL else claim.node_class)]
        for change in edit.fields if own and not edit.is_new else ():
            trial = ClusterState(settings)
            document = changed(cluster.objects[edit.kind, edit.name], [change], edit.document)
            try:
                guesses = apply(trial, today, edit.kind, document)
            except InputError:  # it is valid only together with another change, as role with instanceProfile
                guesses, drifted = {}, own
            else:
                drifted = [claim for claim in own if drift_cause(trial, claim, now)]
            for claim in drifted:
                found[claim.name].append(Culprit(edit, change.field, change.path[0] not in guesses))
    return found
