"""A buffer's chunks, as pods that exist only in plans."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from tidepack.model.buffers import BufferReason
from tidepack.model.pods import AffinityTerm, Pod, PodSelector, PodShape, Spread
from tidepack.model.policy import Policy
from tidepack.planning.scheduling.preferences import hardened
from tidepack.state.buffers import ResolvedBuffer, resolve_buffers
from tidepack.state.cluster import ClusterState

_PREFIX = "buffer:"  # no UID and no namespace has a colon


def is_chunk(pod: Pod) -> bool:
    return pod.uid.startswith(_PREFIX)


def buffer_of(chunk: Pod) -> str:
    return chunk.uid.removeprefix(_PREFIX).rpartition("/")[0]


def make_chunks(buffers: Iterable[ResolvedBuffer], policy: Policy) -> list[Pod]:
    """They have no volumes, cost nothing to move, and have the lowest priority that still gets a node."""
    chunks: list[Pod] = []
    for buffer in buffers:
        if buffer.shape:
            shape, name = buffer.shape.changed(owner="", priority=policy.min_priority), buffer.key.partition("/")[2]
            chunks += (
                Pod(f"{_PREFIX}{buffer.key}/{number}", f"{name}-{number}", shape, ready=True, restart_price=0)
                for number in range(buffer.chunks)
            )
    return chunks


def served_chunks(state: ClusterState, policy: Policy) -> list[Pod]:
    """A buffer that no refill has looked at yet counts, so that a lost Redis costs no node."""
    if not state.buffers:
        return []
    others = {key for key, status in state.buffer_statuses.items() if status.reason is BufferReason.NOT_SERVED}
    return make_chunks((buffer for buffer in resolve_buffers(state) if buffer.key not in others), policy)


def without_preferences(chunks: Sequence[Pod]) -> list[Pod]:
    """No preference keeps kube-scheduler from using room."""
    return _reshaped(chunks, lambda shape: hardened(shape, []))


def hidden_from_pods(chunks: Sequence[Pod]) -> list[Pod]:
    """For a plan that has real pods too. A chunk must neither even out their spreads nor meet their affinities.

    It moves to a namespace that their rules do not name. Its own rules name both, so they count pods and chunks.
    """
    return _reshaped(chunks, _hidden)


def _hidden(shape: PodShape) -> PodShape:
    def widened(rules: Sequence[Spread | AffinityTerm]) -> tuple[Spread | AffinityTerm, ...]:
        return tuple(replace(rule, selector=_with_chunks(rule.selector)) for rule in rules)

    return shape.changed(
        namespace=_PREFIX + shape.namespace,
        spreads=widened(shape.spreads),
        affinity=widened(shape.affinity),
        anti_affinity=widened(shape.anti_affinity),
    )


def _with_chunks(selector: PodSelector) -> PodSelector:
    return replace(selector, namespaces=selector.namespaces | {_PREFIX + name for name in selector.namespaces})


def _reshaped(chunks: Sequence[Pod], change: Callable[[PodShape], PodShape]) -> list[Pod]:
    shapes = {key: change(shape) for key, shape in {chunk.shape.id: chunk.shape for chunk in chunks}.items()}
    return [replace(chunk, shape=shapes[chunk.shape.id]) for chunk in chunks]
