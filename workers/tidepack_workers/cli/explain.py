"""`tidepack explain`."""

from tidepack.reports.buffers import BufferExplanation, explain_buffer
from tidepack.reports.explain import Explanation, ManagedNodeExplanation, PodExplanation, explain_node, explain_pod
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import print_json, say
from tidepack_workers.queries import ExplainQuery, Outcome


def answer(installation: Installation, query: ExplainQuery) -> Outcome:
    report: Explanation | BufferExplanation
    if query.kind == "node":
        with installation.view.current() as state:
            report = explain_node(state, query.name, installation.clock.time())
    elif query.kind == "buffer":
        with installation.view.current() as state:
            report = explain_buffer(state, query.name)
    else:
        # The stream is read first, because a launch worker's tasks wait while the view is held.
        binds = [found for found in installation.store.all_confirmations() if found.pod == query.name]
        now = installation.clock.time()
        with installation.view.current() as state:
            report = explain_pod(state, installation.settings, installation.planner, query.name, binds, now)
    if query.output == "json":
        print_json(report)
    else:
        say(report.summary, "bold")
        for title, text in _details(report).items():
            if text:
                say(f"  {title}: {text}")
    return Outcome()


def _details(report: Explanation | BufferExplanation) -> dict[str, str | None]:
    if isinstance(report, BufferExplanation):
        nodes = ", ".join(f"{name} ({chunks:,})" for name, chunks in report.nodes.items())
        return {"Room on": nodes, "Launched for it": ", ".join(report.launching)}
    timings = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in report.seconds.items())
    if isinstance(report, PodExplanation):
        return {
            "Batch": report.batch,
            **{f"Pool {fit.pool}": fit.outcome for fit in report.pools},
            "Relaxed": "; ".join(report.relaxed),
            "Launched because": report.launched_because,
            "Timings": timings,
        }
    if isinstance(report, ManagedNodeExplanation):
        return {
            "Batch": report.batch,
            "Launched because": report.launched_because,
            "Alternatives": ", ".join(report.alternatives),
            "Target layout": report.target.summary,
            "Kept because": report.kept_because,
            "Timings": timings,
        }
    return {"Kept because": report.kept_because}
