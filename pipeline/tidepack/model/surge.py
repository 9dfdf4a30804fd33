"""Surge: a pod's successor is made Ready before the pod is evicted. docs/surge.md says how, and why that way."""

from typing import Annotated

from msgspec import Meta

from tidepack.model.base import Value

_Whole = Annotated[int, Meta(ge=0, le=2**53)]  # anyone who may edit a pod can write these, and a record must hold them


class Deployment(Value, frozen=True):
    """What a Deployment says about running a pod beside its successor."""

    uid: str = ""
    surge: str | None = None  # the annotation, as it was written
    max_surge: int = 1  # how many pods it may have beyond its replicas
    recreate: bool = False
    replicas: int = 1


class Detachment(Value, frozen=True, omit_defaults=False, rename="camel"):
    """All that is needed to finish or undo a pod's surge. It is stored on the pod, so it outlasts Redis."""

    replica_set: str
    replica_set_uid: str
    ready: _Whole  # how many of the ReplicaSet's pods were Ready before
    since: _Whole
    format: _Whole = 1
