"""`tidepack commitments`."""

import re
import sys

from tidepack.adapters.aws.api import Aws
from tidepack.adapters.aws.commitments import Drafts
from tidepack.manifests.common import Document
from tidepack.model.base import InputError, printable
from tidepack.ports.errors import OutageError
from tidepack_workers.cli.output import warn
from tidepack_workers.cli.setup import as_yaml
from tidepack_workers.settings import load_settings

_NONE_FOUND = (
    "This account has no active Reserved Instance or Savings Plan for the region's Linux nodes. AWS lists them only "
    "in the account that bought them, so try that account's credentials."
)


def run(share: str) -> int:
    notes, documents, failures = list[str](), list[Document](), list[str]()
    drafts = Drafts(Aws(load_settings().region), _fraction(share), notes)
    sources = {"Reserved Instances": drafts.reserved_instances, "Savings Plans": drafts.savings_plans}
    for what, read in sources.items():
        try:
            documents += list(read())
        except OutageError as error:
            failures.append(f"the {what} could not be read: {error}")
    if len(failures) == len(sources):
        raise OutageError("; ".join(failures))
    print(as_yaml(documents), end="")
    for note in notes if documents or failures else [*notes, _NONE_FOUND]:
        print(f"note: {printable(note)}", file=sys.stderr)
    warn(failures)
    return 1 if failures else 0


def _fraction(share: str) -> float:
    """Without the percent sign it is a fraction, so a bare 40 is refused."""
    if found := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?|\.[0-9]{1,6})(%?)", share.strip()):
        fraction = float(found[1]) / (100 if found[2] else 1)
        if 0 < fraction <= 1:
            return fraction
    raise InputError(f"--share: {share[:40]!r} is not a share above zero and up to the whole, such as 40% or 0.4")
