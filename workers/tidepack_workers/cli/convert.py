"""`tidepack convert`."""

import sys

from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.files.documents import read_objects
from tidepack.model.base import InputError, printable
from tidepack_workers.cli.setup import as_yaml


def run(files: list[str]) -> int:
    if not files:
        raise InputError("name Karpenter's manifests with -f FILE, -f FOLDER or -f -")
    converted, losses = convert(read_objects(files))
    if not converted and not losses:
        raise InputError("the files hold no NodePool and no EC2NodeClass")
    print(as_yaml(converted), end="")
    for loss in losses:
        print(f"not carried over: {printable(loss)}", file=sys.stderr)
    return 1 if losses else 0
