"""Errors, named for what the caller must do next."""


class OutageError(Exception):
    """Redis, the API server or the cloud did not answer, or refused. The sweep will send the work again."""


class ConflictError(Exception):
    """Someone else changed the object first: look again."""


class BusyError(OutageError):
    """The outcome is unknown, or the call was throttled: repeat the very same call, later."""

    def __init__(self, message: str, wait: float = 1) -> None:
        super().__init__(message)
        self.wait = wait


class RefusedError(OutageError):
    """A definite no, for want of a permission or a right configuration: tell the operator."""


class NodeClassError(RefusedError):
    """No launch of this node class can succeed until someone mends it: make it not ready."""
