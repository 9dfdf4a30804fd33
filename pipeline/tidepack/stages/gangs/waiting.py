"""Which gangs need a look, and which pods the batcher leaves to them."""

from tidepack.model.gangs import GANG_ANNOTATION, REQUEST, ProvisioningRequest
from tidepack.model.pods import Pod, PodShape
from tidepack.stages.scope import in_scope
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import gang_of, is_undeclared, kept_for_gangs

_DECLARATION_SECONDS = 10  # for the object that a new pod names to be made; without it, the pod is an ordinary one


def is_left_to_gang(state: ClusterState, pod: Pod, now: float) -> bool:
    if not pod.shape.gang:
        return False
    return bool(gang_of(state, pod.shape)) or (
        now < pod.created + _DECLARATION_SECONDS and is_undeclared(state, pod.shape)
    )


def request_shapes(state: ClusterState, request: ProvisioningRequest) -> list[PodShape]:
    """Those of its templates that are there."""
    found = (state.pod_templates.get(f"{request.namespace}/{pod_set.template}") for pod_set in request.pod_sets)
    return [template for template in found if template]


def open_requests(state: ClusterState, settings: PipelineSettings) -> dict[str, ProvisioningRequest]:
    """Those that are ours to serve and have not ended, by the key of their gang."""
    found = {}
    for name, request in state.provisioning_requests.items():
        if not request.finished:
            shapes = request_shapes(state, request) or [PodShape(request.namespace, {})]
            if all(in_scope(state, settings, shape) for shape in shapes):
                found[f"{REQUEST}/{name}"] = request
    return found


def waiting_gangs(state: ClusterState, settings: PipelineSettings) -> list[str]:
    """Their keys, by priority and then by age."""
    ranks = {key: (0, status.since) for key, status in state.gangs.items()}
    ranks |= {state.claims[name].annotations[GANG_ANNOTATION]: (0, 0) for name in kept_for_gangs(state)}
    for key, request in open_requests(state, settings).items():
        ranks[key] = -max((shape.priority for shape in request_shapes(state, request)), default=0), request.created
    for pods in state.pending.values() if state.gang_pods else ():
        pod = next(iter(pods.values()))
        if (key := gang_of(state, pod.shape)) and in_scope(state, settings, pod.shape):
            ranks[key] = -pod.shape.priority, pod.created
    return sorted(ranks, key=lambda key: (ranks[key], key))
