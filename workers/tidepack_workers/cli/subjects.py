"""Reads what `explain` and `history` are asked about, written as kubectl takes it: `pod NAME` or `pod/NAME`."""

from collections.abc import Callable, Sequence

from tidepack.model.base import InputError
from tidepack_workers.queries import ExplainQuery, Format

_SPELLINGS = {
    "Pod": "pod pods po",
    "Node": "node nodes no nodeclaim nodeclaims claim",
    "NodePool": "nodepool nodepools pool",
    "Deployment": "deployment deployments deploy deployment.apps",
    "StatefulSet": "statefulset statefulsets sts statefulset.apps",
    "DaemonSet": "daemonset daemonsets ds daemonset.apps",
    "CapacityBuffer": "buffer buffers capacitybuffer capacitybuffers cb tbuffer",
    "Job": "job jobs job.batch",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}


def _read(words: Sequence[str], default_namespace: Callable[[], str]) -> tuple[str, str, str] | None:
    word, _, path = "/".join(words).partition("/")
    kind, (namespace, _, name) = _KINDS.get(word.lower()), path.rpartition("/")
    if not kind or not name or len(words) > 2:
        return None
    return (kind, path, "") if kind in ("Node", "NodePool") else (kind, name, namespace or default_namespace())


def explain_query(words: Sequence[str], default_namespace: Callable[[], str], output: Format) -> ExplainQuery:
    match _read(words, default_namespace):
        case "Pod", name, namespace:
            return ExplainQuery("pod", f"{namespace}/{name}", output=output)
        case "CapacityBuffer", name, namespace:
            return ExplainQuery("buffer", f"{namespace}/{name}", output=output)
        case "Node", name, _:
            return ExplainQuery("node", name, output=output)
    raise InputError("say what to explain: `pod NAMESPACE/NAME` or `node NAME`, or `buffer NAMESPACE/NAME`")


def history_subject(words: Sequence[str], default_namespace: Callable[[], str]) -> tuple[str, str, str]:
    """The kind, the name and the namespace. All are empty if nothing was named."""
    if (found := _read(words, default_namespace) if words else ("", "", "")) and found[0] != "CapacityBuffer":
        return found
    raise InputError("name one pod, node, deployment, statefulset, daemonset, job or nodepool, as in `pod NAME`")
