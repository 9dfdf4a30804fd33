"""Builds the image, with Docker or else with buildah. `make image` runs this.

It needs only the standard library.
"""

import argparse
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# An image on the stand-in never gets the name that was asked for, so that nobody pushes it by mistake.
STAND_IN_BASE, STAND_IN_IMAGE = "localhost/tidepack-stand-in-base:bookworm", "localhost/tidepack:stand-in"
PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates"


class BuildError(Exception):
    pass


class Image(NamedTuple):
    engine: str
    name: str


def _succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def _run(*command):
    if not shutil.which(command[0]):
        raise BuildError(f"{command[0]} is not installed")
    if subprocess.run(list(map(str, command))).returncode:
        raise BuildError(f"`{' '.join(map(str, command))}` failed")


def find_engine():
    if _succeeds("docker", "info"):  # the client alone is not enough
        return "docker"
    if shutil.which("buildah"):
        return "buildah"
    raise BuildError("no Docker engine answers, and buildah is not installed")


def _has(engine, image):
    return _succeeds(engine, "inspect", "--type", "image", image)


def _build(engine, name, context, *options):
    # With chroot isolation, buildah needs no container runtime, and so it also works inside a container.
    own = ["--pull-never", "--isolation", "chroot"] if engine == "buildah" else []
    _run(engine, "build", *own, "--tag", name, *options, context)


def _make_stand_in(engine):
    """Debian 12, whose Python is also 3.11."""
    if not shutil.which("debootstrap"):
        raise BuildError("the stand-in base needs debootstrap, which is not installed")
    with tempfile.TemporaryDirectory(prefix="tidepack-base-") as directory:
        root = Path(directory, "root")
        # In a namespace of its own, so that none of its mounts is left in a folder that we then delete.
        _run("unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
        # Where no registry can be reached, packages tend to come through a mirror with a certificate of its own.
        if certificates := ssl.get_default_verify_paths().cafile:
            shutil.copy(certificates, root / "etc/ssl/host-certificates.crt")
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/ssl/host-certificates.crt\n")
        Path(directory, "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
        _build(engine, STAND_IN_BASE, directory)


def build(name, engine=None, pull=True):
    engine = engine or find_engine()
    base = re.search(r"^ARG BASE=(\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]
    if not ((pull and _succeeds(engine, "pull", base)) or _has(engine, base)):
        print(f"{base} cannot be had, so the image is built on a stand-in, for tests only.", file=sys.stderr)
        base, name = STAND_IN_BASE, STAND_IN_IMAGE
        if not _has(engine, base):
            _make_stand_in(engine)
    _build(engine, name, ROOT, "--build-arg", f"BASE={base}")
    return Image(engine, name)


def main():
    parser = argparse.ArgumentParser(prog="make image ARGS=", description="Builds tidepack's image.")
    parser.add_argument("--tag", default="tidepack:dev", help="the image's name (default: %(default)s)")
    parser.add_argument("--engine", choices=("docker", "buildah"), help="by default Docker, if an engine answers")
    parser.add_argument("--no-pull", action="store_true", help="do not ask a registry for the base image")
    parser.add_argument("--record", type=Path, help="a file to write the engine and the image's name to")
    options = parser.parse_args()
    try:
        image = build(options.tag, options.engine, not options.no_pull)
    except BuildError as error:
        sys.exit(f"The image was not built: {error}")
    if options.record:
        options.record.parent.mkdir(parents=True, exist_ok=True)
        options.record.write_text(" ".join(image))
    print(f"Built {image.name} with {image.engine}.")


if __name__ == "__main__":
    main()
