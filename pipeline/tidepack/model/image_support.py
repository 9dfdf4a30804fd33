"""The instance types on which an image does not work. EC2 launches them all the same."""

import re

from tidepack.model.nodeclasses import AL2023, BOTTLEROCKET, Image, NodeClassSpec

_FIRST_WITH_G7 = "v20260917"  # the release of amazon-eks-ami that added NVIDIA's driver 595
_STOCK_AL2023 = re.compile(r"amazon-eks-node-al2023-.+-(v\d{8})")
_NO_DRIVER = {
    AL2023: ("p2",),
    BOTTLEROCKET: ("p2", "g7", "p6e-gb200", "p6e-gb300"),
}


def unsupported(spec: NodeClassSpec, instance_type: str, image: Image | None) -> str:
    """Why the class's image cannot run this type, or "" if it can. `image` is None when planning from files."""
    family = instance_type.partition(".")[0]
    if family == "a1" and spec.family == AL2023:
        return "AL2023 does not run on a1"
    if (release := _stock_release(spec, image)) is None:  # an image of the user's own may have any driver
        return ""
    if family in _NO_DRIVER.get(spec.family, ()):
        return f"the stock {spec.family} image has no NVIDIA driver for {family}"
    if family == "g7" and spec.family == AL2023 and release != "latest" and release < _FIRST_WITH_G7:
        return f"g7 needs the AL2023 image {_FIRST_WITH_G7} or a later one"
    return ""


def _stock_release(spec: NodeClassSpec, image: Image | None) -> str | None:
    """The release of an image that AWS publishes, as far as it is known, or None for any other image."""
    if alias := next((term.alias for term in spec.ami_selector_terms if term.alias), ""):
        return alias.partition("@")[2]
    name = image.name if image else ""
    if match := _STOCK_AL2023.fullmatch(name):
        return match[1]
    return "" if name.startswith("bottlerocket-aws-k8s-") else None
