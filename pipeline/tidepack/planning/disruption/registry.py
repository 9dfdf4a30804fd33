"""The disruption methods, and the loop that runs them for both the pipeline and `tidepack audit`."""

from collections.abc import Iterator, Sequence

from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.consolidation import Consolidation
from tidepack.planning.disruption.drift import Drift
from tidepack.planning.disruption.emptiness import Emptiness
from tidepack.planning.disruption.layout import target_layout
from tidepack.planning.disruption.method import Decision, Method, ScanContext
from tidepack.planning.headroom.disruption import keeping_headroom

# In order of precedence. Consolidation takes every node that is left, so it comes last.
METHODS: tuple[type[Method], ...] = (
    Emptiness,
    Drift,
    Consolidation,
)


def run_methods(
    scan: ScanContext, candidates: Sequence[Candidate], closed: frozenset[str] = frozenset()
) -> Iterator[Decision]:
    """Yields the decisions of each method in turn. A method does no planning until the earlier ones are exhausted."""
    yield from keeping_headroom(_run_methods, scan, candidates, closed)


def _run_methods(scan: ScanContext, candidates: Sequence[Candidate], closed: frozenset[str]) -> Iterator[Decision]:
    taken_by: dict[Method, list[Candidate]] = {method(scan): [] for method in METHODS}
    for candidate in candidates:
        taken, first_blocker = False, ""
        for method, own in taken_by.items():
            if (taken and not method.mandatory) or not method.applies_to(candidate):
                continue
            if blocker := method.blocker(candidate):
                first_blocker = first_blocker or blocker
            else:
                own.append(candidate)
                taken = True
        if first_blocker and not taken:
            scan.kept[candidate.name] = first_blocker
    # A pod that moved to a node which must go would soon be evicted again.
    closed |= {candidate.name for method, own in taken_by.items() if method.mandatory for candidate in own}
    scan.layout = target_layout(scan, candidates, closed)
    for method, own in taken_by.items():
        if own:
            yield from method.decisions(own, closed)
