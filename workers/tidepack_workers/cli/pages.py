"""The file that `--html` names."""

from tidepack.model.base import InputError


def check_writable(path: str) -> None:
    """Call it first, so that a wrong path does not waste a long run. It leaves an existing page as it is."""
    _write(path, "", "a")


def write_page(path: str, html: str) -> None:
    _write(path, html, "w")


def _write(path: str, text: str, mode: str) -> None:
    try:
        with open(path, mode, encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise InputError(f"--html: {path}: {error.strerror}") from None
