"""The sandbox's files in the user's directory."""

import fcntl
import os
import shutil
from contextlib import ExitStack, contextmanager, suppress

from tidepack.model.base import InputError

STATE = "tidepack-sandbox"


@contextmanager
def claimed(directory):
    """Yields an empty folder for the sandbox's state. Afterwards `directory` is as it was found."""
    state, kubeconfig = directory / STATE, directory / "kubeconfig"
    with ExitStack() as cleanup:
        try:
            for folder in reversed([folder for folder in (directory, *directory.parents) if not folder.exists()]):
                folder.mkdir()
                cleanup.callback(_remove_if_empty, folder)
            lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A sandbox that was killed leaves its files. Anything else of these names is the user's.
            marker = state / ".made-by-the-sandbox"
            ours = marker.exists() and (not kubeconfig.exists() or _same_text(kubeconfig, state / "plane/kubeconfig"))
            for path in (kubeconfig, state):
                if os.path.lexists(path) and not ours:
                    raise InputError(f"{path} exists already; remove it, or name another directory")
            _remove(state, kubeconfig)
            cleanup.callback(_remove, state, kubeconfig)
            state.mkdir(mode=0o700)
            marker.touch()
        except BlockingIOError:
            raise InputError(f"{directory}: another sandbox is running there") from None
        except OSError as error:
            raise InputError(f"{error.filename or directory}: {error.strerror}") from None
        yield state


def _same_text(one, other):
    return other.exists() and one.read_bytes() == other.read_bytes()


def _remove(state, kubeconfig):
    kubeconfig.unlink(missing_ok=True)
    shutil.rmtree(state, ignore_errors=True)


def _remove_if_empty(folder):
    with suppress(OSError):
        folder.rmdir()
