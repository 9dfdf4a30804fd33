"""Finds the huge pages that a class's user data allocates, since other autoscalers have no field for them."""

import re

from tidepack.manifests.foreign.draft import Draft
from tidepack.model.resources import MEMORY, format_amount, parse_amount

_COUNT = r"""["']?(\d{1,7})\b["']?"""
_WRITTEN_TO = rf"echo\s+{_COUNT}\s*(?:>|\|\s*(?:sudo\s+)?tee)\s*"
_IN_SYSFS = "/sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages"
_IN_BOTTLEROCKET = r"""hugepages\.static\.["']?{}["']?\]\s*count\s*=\s*{}(?!:)"""
# For each size of page, the ways to state a fixed number of them.
_SETTINGS = {
    "2Mi": (
        rf"""vm\.nr_hugepages["']?\s*=\s*{_COUNT}""",
        f"{_WRITTEN_TO}(?:/proc/sys/vm/nr_hugepages|{_IN_SYSFS.format(2048)})",
        _IN_BOTTLEROCKET.format("2Mi", _COUNT),
    ),
    "1Gi": (_WRITTEN_TO + _IN_SYSFS.format(1048576), _IN_BOTTLEROCKET.format("1Gi", _COUNT)),
}
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_ALLOCATES = re.compile(r"nr_hugepages|hugepages\.static|hugepagesz")


def declare_hugepages(draft: Draft) -> None:
    text = _COMMENT.sub("", str(draft.spec.get("userData", "")))
    if "hugepages" in draft.spec or not _ALLOCATES.search(text):
        return
    found = {}
    for size, patterns in _SETTINGS.items():
        counts = {int(count) for pattern in patterns for count in re.findall(pattern, text)}
        if len(counts) == 1 and "hugepagesz" not in text:  # that kernel parameter can change the default size
            found[size] = format_amount(MEMORY, counts.pop() * parse_amount(MEMORY, size))
    if found:
        draft.spec["hugepages"] = found
        amounts = " and ".join(f"{amount} in pages of {size}" for size, amount in found.items())
        draft.notes.append(f"spec.hugepages has {amounts}, as the user data sets; check that it does so on every node")
    else:
        draft.notes.append("its user data allocates huge pages; state them in spec.hugepages, so that plans count them")
