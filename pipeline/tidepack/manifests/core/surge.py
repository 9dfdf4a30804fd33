"""What surge reads of Deployments, ReplicaSets and their pods."""

import math
from contextlib import suppress

import msgspec
from msgspec import field

from tidepack.manifests.common import Metadata, Object, Source, Wire, decode
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.surge import Deployment, Detachment


class _RollingUpdate(Wire):
    max_surge: int | str = "25%"


class _Strategy(Wire):
    type: str = ""
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _Spec(Wire):
    replicas: int = 1
    strategy: _Strategy = field(default_factory=_Strategy)
    template: Object = field(default_factory=Object)


class _Deployment(Object, kw_only=True):
    spec: _Spec


def read_deployment(source: Source) -> Deployment:
    found = decode(source, _Deployment)
    meta, spec = found.metadata, found.spec
    written = str(spec.strategy.rolling_update.max_surge)
    if not (amount := written.removesuffix("%")).isdecimal() or len(amount) > 10:
        raise InputError(f"spec.strategy.rollingUpdate.maxSurge: {written[:40]!r} is neither a count nor a percentage")
    return Deployment(
        uid=meta.uid,
        # People look for it in the template too, where do-not-disrupt goes.
        surge=(spec.template.metadata.annotations | meta.annotations).get(keys.SURGE),
        max_surge=math.ceil(int(amount) * max(spec.replicas, 1) / 100) if written.endswith("%") else int(amount),
        recreate=spec.strategy.type == "Recreate",
        replicas=spec.replicas,
    )


def read_detachment(meta: Metadata) -> Detachment | None:
    """The annotation means nothing on a pod that a ReplicaSet controls, as when it was copied into a template."""
    if keys.DETACHED in meta.annotations and meta.controller.partition("/")[0] in ("Deployment", ""):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(meta.annotations[keys.DETACHED], type=Detachment)
    return None
