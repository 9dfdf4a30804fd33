"""What a node class's selectors find. Only AWS knows that for a new selector, so a diff assumes the worst."""

from collections.abc import Iterable, Sequence

from msgspec import field

from tidepack.manifests.common import Document, Wire, decode
from tidepack.model.catalog import Catalog
from tidepack.model.nodeclasses import Image, NodeClass, ResolvedNodeClass, Subnet, SubnetTerm

IMAGES, SUBNETS, SECURITY_GROUPS = "amiSelectorTerms", "subnetSelectorTerms", "securityGroupSelectorTerms"
_NEW = "(not known yet)"


class _Condition(Wire):
    type: str = ""
    status: str = ""
    message: str = ""


class _Group(Wire):
    id: str


class _Status(Wire):
    subnets: tuple[Subnet, ...] = ()
    security_groups: tuple[_Group, ...] = ()
    amis: tuple[Image, ...] = ()
    conditions: tuple[_Condition, ...] = ()


class _Class(Wire):
    status: _Status = field(default_factory=_Status)


def resolved_from_status(node_class: NodeClass, document: Document) -> ResolvedNodeClass:
    """The pipeline shows its last resolution there."""
    status = decode(document, _Class).status
    problem = next((c.message for c in status.conditions if (c.type, c.status) == ("Ready", "False")), "")
    if not (problem or status.subnets):
        problem = "its status does not show what its selectors find"
    groups = tuple(group.id for group in status.security_groups)
    return ResolvedNodeClass(node_class.spec_hash, problem, status.subnets, groups, status.amis)


def resolved_after(
    old: NodeClass | None, found: ResolvedNodeClass | None, new: NodeClass, catalog: Catalog
) -> tuple[ResolvedNodeClass, dict[str, str]]:
    """Returns the new class's resolution, and for each selector that took a guess, what was guessed."""
    spec, guesses = new.spec, {}
    if old is None or found is None or found.problem:
        zones = sorted({zone for kind in catalog.types for zone in kind.zones})
        subnets = tuple(Subnet(_NEW, zone, catalog.zone_ids.get(zone, "")) for zone in zones)
        guess = "it is taken to find an image for every type and a subnet in every zone of the catalog"
        fresh = ResolvedNodeClass(new.spec_hash, "", subnets, (_NEW,), _new_images(("amd64", "arm64")))
        return fresh, dict.fromkeys((IMAGES, SUBNETS, SECURITY_GROUPS), guess)
    images, subnets, groups = found.images, found.subnets, found.security_groups

    if not _same(old.spec.ami_selector_terms, spec.ami_selector_terms):
        ids = _ids(spec.ami_selector_terms)
        if ids and ids <= {image.id for image in images}:
            images = tuple(image for image in images if image.id in ids)
        else:
            images = _new_images(image.arch for image in images)
            guesses[IMAGES] = "it is taken to find other images, for the same architectures"

    if not _same(old.spec.subnet_selector_terms, spec.subnet_selector_terms):
        ids, known = _ids(spec.subnet_selector_terms), {subnet.id for subnet in subnets}
        if ids and ids <= known:
            subnets = tuple(subnet for subnet in subnets if subnet.id in ids)
        elif not all(term in spec.subnet_selector_terms for term in old.spec.subnet_selector_terms):
            named = {term.id for term in spec.subnet_selector_terms}
            subnets = tuple(s if s.id in named else Subnet(_NEW, s.zone, s.zone_id) for s in subnets)
            guesses[SUBNETS] = "it is taken to find other subnets than those it names by id, in the same zones"

    if not _same(old.spec.security_group_selector_terms, spec.security_group_selector_terms):
        groups = tuple(sorted(_ids(spec.security_group_selector_terms)))
        if not groups:
            groups, guesses[SECURITY_GROUPS] = (_NEW,), "it is taken to find other security groups"
    return ResolvedNodeClass(new.spec_hash, "", subnets, groups, images), guesses


def _same(old: Sequence[SubnetTerm], new: Sequence[SubnetTerm]) -> bool:
    """Terms are ORed, so their order means nothing."""
    return all(term in old for term in new) and all(term in new for term in old)


def _ids(terms: Sequence[SubnetTerm]) -> set[str]:
    """Empty unless every term is an id."""
    return {term.id for term in terms} if all(term.id for term in terms) else set()


def _new_images(architectures: Iterable[str]) -> tuple[Image, ...]:
    return tuple(Image(_NEW, arch) for arch in sorted(set(architectures)))
