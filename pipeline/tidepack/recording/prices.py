"""The specs of Commitments and NodeOverlays."""

from tidepack.manifests.common import Document, Source, format_time, timestamp
from tidepack.manifests.crds.commitments import read_commitment
from tidepack.manifests.crds.overlays import read_overlay
from tidepack.manifests.crds.strict import as_document
from tidepack.recording.fields import pick, whole
from tidepack.recording.script import WARM_UP_SECONDS, Script
from tidepack.simulation.clock import START

_COMMITMENT_SPEC = {
    "end": True,
    "reservedInstances": whole("instanceType", "count", "hourlyPrice", "zone", "sizeFlexible"),
    "savingsPlan": whole("hourlyCommitment", "instanceFamily", "discount", "rates"),
}
_OVERLAY_SPEC = {
    **whole("price", "priceAdjustment", "capacity", "weight"),
    "requirements": whole("key", "operator", "values"),
}
_LONGEST_TERM = 100 * 365 * 24 * 3600  # keeps a date such as 9999-12-31 within the calendar


def reduce_commitment(source: Source) -> Document:
    read_commitment(source)  # one that tidepack refuses had no effect, so it must have none in a simulation
    spec: Document = pick(as_document(source)["spec"], _COMMITMENT_SPEC)
    return spec


def reduce_overlay(source: Source) -> Document:
    read_overlay(source)
    spec: Document = pick(as_document(source)["spec"], _OVERLAY_SPEC)
    return spec


def on_simulated_clock(commitment: Document, script: Script) -> Document:
    """Every simulation starts on the same date, so the end moves by as much as the recording does."""
    if not commitment.get("end"):
        return commitment
    second = WARM_UP_SECONDS + timestamp(commitment["end"]) - script.start
    return commitment | {"end": format_time(START + min(max(second, 0), _LONGEST_TERM))}
