"""Resolves a node class's selectors into subnets, security groups and images."""

from collections.abc import Iterator

from tidepack.adapters.aws.api import Aws, Json, filters, tolerating
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import Image, ImageTerm, NodeClassSpec, SecurityGroupTerm, Subnet, SubnetTerm

_ARCHES = {"x86_64": "amd64", "arm64": "arm64"}


def subnets(aws: Aws, spec: NodeClassSpec, vpc: str) -> tuple[Subnet, ...]:
    """Sorted by zone, and within a zone the one with the most free addresses first."""
    matched = {
        subnet["SubnetId"]: subnet
        for term in spec.subnet_selector_terms
        for subnet in aws.pages("ec2", "describe_subnets", "Subnets", Filters=_term_filters(term, "subnet-id"))
    }
    found = (
        Subnet(name, s["AvailabilityZone"], s.get("AvailabilityZoneId", ""), s["AvailableIpAddressCount"])
        for name, s in _in_vpc(matched, vpc, "subnetSelectorTerms match no subnet").items()
    )
    return tuple(sorted(found, key=lambda subnet: (subnet.zone, -subnet.free_addresses, subnet.id)))


def security_groups(aws: Aws, spec: NodeClassSpec, vpc: str) -> tuple[str, ...]:
    matched = {
        group["GroupId"]: group
        for term in spec.security_group_selector_terms
        for group in aws.pages(
            "ec2", "describe_security_groups", "SecurityGroups", Filters=_term_filters(term, "group-id", "group-name")
        )
    }
    # A group of another VPC can be associated with the cluster's, so one that is named by its id is taken as it is.
    for name in matched.keys() & {term.id for term in spec.security_group_selector_terms}:
        matched[name]["VpcId"] = vpc
    return tuple(sorted(_in_vpc(matched, vpc, "securityGroupSelectorTerms match no security group")))


def _in_vpc(matched: dict[str, Json], vpc: str, problem: str) -> dict[str, Json]:
    """EC2 could filter by VPC, but then nothing would show that the selectors match elsewhere."""
    if not matched:
        raise InputError(problem)
    if not (inside := {name: found for name, found in matched.items() if found.get("VpcId") == vpc}):
        first, *more = (f"{name} in {found.get('VpcId', 'no VPC')}" for name, found in sorted(matched.items()))
        raise InputError(
            f"{problem} in the cluster's VPC {vpc}, only {first}{f' and {len(more)} more' if more else ''}"
        )
    return inside


def _term_filters(term: SubnetTerm, by_id: str, by_name: str = "") -> list[Json]:
    conditions = [{by_id: [term.id]}] if term.id else []
    if isinstance(term, SecurityGroupTerm) and term.name:
        conditions.append({by_name: [term.name]})
    conditions += [{"tag-key": [key]} if value == "*" else {f"tag:{key}": [value]} for key, value in term.tags.items()]
    return [found for condition in conditions for found in filters(condition)]


def images(aws: Aws, spec: NodeClassSpec, version: str) -> tuple[Image, ...]:
    alias = spec.ami_selector_terms[0].alias
    found = (
        tuple(_images_for_alias(aws, alias, version))
        if alias
        else _newest([i for t in spec.ami_selector_terms for i in _images_for_term(aws, t)])
    )
    if not found:
        raise InputError(f"amiSelectorTerms match no image{f' for Kubernetes {version}' if alias else ''}")
    return found


def _images_for_alias(aws: Aws, alias: str, version: str) -> Iterator[Image]:
    family, _, release = alias.partition("@")
    for arch, ours in _ARCHES.items():
        for variant in ("standard", "nvidia", "neuron"):
            if family == "al2023":
                name = (
                    "recommended"
                    if release == "latest"
                    else f"amazon-eks-node-al2023-{arch}-{variant}-{version}-{release}"
                )
                path = f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{arch}/{variant}/{name}/image_id"
            else:
                flavour = "-nvidia" if variant == "nvidia" else ""
                path = (
                    f"/aws/service/bottlerocket/aws-k8s-{version}{flavour}/{arch}/{release.removeprefix('v')}/image_id"
                )
            if image := _ssm_parameter(aws, path):
                yield Image(image, ours, variant)


def _ssm_parameter(aws: Aws, name: str) -> str:
    with tolerating("ParameterNotFound"):
        return str(aws.call("ssm", "get_parameter", patience=5, Name=name)["Parameter"]["Value"])
    return ""


def _images_for_term(aws: Aws, term: ImageTerm) -> list[Json]:
    conditions = _term_filters(term, "image-id", "name")
    if term.ssm_parameter:
        if not (image := _ssm_parameter(aws, term.ssm_parameter)):
            return []
        conditions += filters({"image-id": [image]})
    # Anyone can publish an image under any name, so a name alone finds only the account's own and Amazon's.
    owners = [term.owner] if term.owner else ["self", "amazon"] if term.name else []
    conditions += filters({"state": ["available"]})
    options = {"Filters": conditions, "IncludeDeprecated": True} | ({"Owners": owners} if owners else {})
    return list(aws.pages("ec2", "describe_images", "Images", patience=5, **options))


def _newest(described: list[Json]) -> tuple[Image, ...]:
    """The newest image for each architecture and accelerator. The accelerator is inferred from the image's name."""
    chosen: dict[tuple[str, str], Image] = {}
    for image in sorted(described, key=lambda image: (image.get("CreationDate", ""), image["ImageId"]), reverse=True):
        name, arch = image.get("Name", ""), _ARCHES.get(image["Architecture"])
        words = {"nvidia": "nvidia", "gpu": "nvidia", "neuron": "neuron", "-standard-": "standard"}
        variant = next((variant for word, variant in words.items() if word in name.lower()), "")
        if arch and not (variant == "standard" and (arch, "") in chosen):  # a newer one already serves plain types
            chosen.setdefault((arch, variant), Image(image["ImageId"], arch, variant, name))
    for (arch, _), newest in list(chosen.items()):  # an accelerated image also boots a plain type
        if (arch, "") not in chosen:
            chosen.setdefault((arch, "standard"), Image(newest.id, arch, "standard", newest.name))
    return tuple(sorted(chosen.values(), key=lambda image: (not image.variant, image.arch, image.variant)))
