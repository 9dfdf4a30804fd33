"""Volumes, reduced to where they can attach."""

from tidepack.model.base import Value
from tidepack.model.requirements import Clause


class PersistentVolumeClaim(Value, frozen=True):
    volume: str = ""
    storage_class: str | None = None  # None is the default class
    single_pod: bool = False
    deleting: bool = False


class PersistentVolume(Value, frozen=True):
    driver: str = ""
    topology: tuple[Clause, ...] = ()


class StorageClass(Value, frozen=True):
    driver: str
    waits_for_consumer: bool
    topology: tuple[Clause, ...] = ()
    default: bool = False
