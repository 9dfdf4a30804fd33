"""`tidepack pause` and `resume`. They need only a kubeconfig."""

from tidepack.adapters.kube.client import MERGE, NotFoundError
from tidepack.manifests.kinds import PAUSE_CONFIG_MAP, RESOURCES, read_pause_state
from tidepack.model.base import InputError
from tidepack.model.records import Kind
from tidepack_workers import wiring
from tidepack_workers.cli.output import say
from tidepack_workers.settings import load_settings


def set_pause_state(what: str, value: str) -> None:
    """Sets launches, disruption or all to "paused" or "running". The state is in a ConfigMap, to outlast Redis."""
    settings = load_settings()
    client, resource = wiring.kube_client(settings), RESOURCES[Kind.PAUSE]
    data = {name: value for name in ("launches", "disruption") if what in (name, "all")}
    try:
        stored = client.call("PATCH", resource.path(settings.namespace, PAUSE_CONFIG_MAP), {"data": data}, MERGE)
    except NotFoundError:
        try:
            stored = client.call(
                "POST", resource.path(settings.namespace), {"metadata": {"name": PAUSE_CONFIG_MAP}, "data": data}
            )
        except NotFoundError:
            raise InputError(f"there is no namespace {settings.namespace}; name tidepack's with --namespace") from None
    paused = read_pause_state(stored)
    launches = "paused" if paused.launches else "on"
    disruption = "paused" if paused.disruption else "on"
    say(f"Launches are {launches}. Disruption is {disruption}.")
