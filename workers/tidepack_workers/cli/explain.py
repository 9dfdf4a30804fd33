"""`tidepack explain`."""

from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.base import InputError
from tidepack.planning.planner import Planner
from tidepack.reports.explain import Explanation, ManagedNodeExplanation, PodExplanation, explain_node, explain_pod
from tidepack.stages.view import ClusterView
from tidepack_workers import wiring
from tidepack_workers.cli.output import print_json, say
from tidepack_workers.settings import load_settings

_KINDS = {
    "pod": "pod",
    "pods": "pod",
    "po": "pod",
    "node": "node",
    "nodes": "node",
    "nodeclaim": "node",
    "claim": "node",
}


def run(subject: list[str], namespace: str, as_json: bool) -> None:
    word, _, name = "/".join(subject).partition("/")  # kubectl's `pod/NAME` works too
    if word not in _KINDS or not name or len(subject) > 2:
        raise InputError("say what to explain: `pod NAMESPACE/NAME` or `node NAME`")
    settings = load_settings()
    store = RedisStore(wiring.keyspace(settings))
    report: Explanation
    with ClusterView(store).current() as state:
        if _KINDS[word] == "node":
            report = explain_node(state, name)
        else:
            key = name if "/" in name else f"{namespace}/{name}"
            now = ClusterClock(store.keys).time()
            report = explain_pod(state, settings, Planner(settings), key, store.all_confirmations(), now)
    if as_json:
        print_json(report)
    else:
        say(report.summary, "bold")
        for title, text in _details(report).items():
            if text:
                say(f"  {title}: {text}")


def _details(report: Explanation) -> dict[str, str | None]:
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
