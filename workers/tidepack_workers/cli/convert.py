"""`tidepack convert`."""

import re
import sys

import yaml

from tidepack.adapters.aws import custom
from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.files.documents import read_objects
from tidepack.model.base import InputError, printable

_ROLE = re.compile(r"[\w+=,.@-]{1,64}", re.ASCII)
# kubectl's parser takes more for a boolean or a number than PyYAML does, such as y and 1e3.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?[\d_.]+([eE][-+]?\d+)?|[-+]?0[oOxXbB]\w+")


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def run(files: list[str], role: str = "") -> int:
    if not files:
        raise InputError("name the manifests with -f FILE, -f FOLDER or -f -")
    if role and not _ROLE.fullmatch(role):
        raise InputError(f"--role: {role[:80]!r} is not the name of an IAM role; leave out the ARN and the path")
    notes: list[str] = []
    converted, losses = convert(read_objects(files), role=role, check_class=custom.check, notes=notes)
    if not converted and not losses:
        raise InputError(
            "the files hold no NodePool, EC2NodeClass, NodeClass, NodeOverlay, CapacityBuffer or node group of eksctl's"
        )
    print(yaml.dump_all(converted, Dumper=_Dumper, sort_keys=False, width=120), end="")
    for heading, lines in (("note", notes), ("not carried over", losses)):
        for line in lines:
            print(f"{heading}: {printable(line)}", file=sys.stderr)
    return 1 if losses else 0
