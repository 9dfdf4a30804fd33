"""Looks for why a trial is stuck, in tidepack's records and in AWS. It runs in a launch worker."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from tidepack.adapters.aws import joining, profiles
from tidepack.adapters.aws.api import Aws
from tidepack.adapters.aws.joining import Access
from tidepack.model.base import InputError
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import AL2023, BOTTLEROCKET, NodeClassSpec
from tidepack.ports.errors import OutageError
from tidepack.reports.explain import explain_pod
from tidepack_workers.answers import Installation
from tidepack_workers.cli.output import print_json
from tidepack_workers.cli.trial import remedies
from tidepack_workers.cli.trial.objects import PREFIX
from tidepack_workers.queries import Diagnosis, DiagnosisQuery, Outcome

Cause = tuple[str, str]  # what is wrong, and its remedy
_FEW_ADDRESSES = 10  # the VPC CNI takes a small type's interface full at once
_FAMILIES = {
    "bottlerocket-": BOTTLEROCKET,
    "amazon-eks-node-al2023-": AL2023,
    r"amazon-eks-(arm64-|gpu-)?node-1\.": "AL2",
    r"al2023-ami-|amzn2-ami-|ubuntu|Windows_Server": "another system",
}
_CONSOLE_CAUSES = {
    r"Error parsing TOML user data": ("the image is Bottlerocket and could not read its user data", remedies.IMAGE),
    r"Failed to start nodeadm|nodeadm\[\d+\]: .*fatal": ("nodeadm failed on the instance", remedies.IMAGE),
    r"retrying request EC2/": ("the instance cannot reach EC2's API", remedies.NETWORK),
    r"kubelet\[\d+\]: .*Unauthorized": ("the API server turns the node's role away", remedies.ACCESS_ENTRY),
    r"Kernel panic": ("the image does not boot on this type", remedies.IMAGE),
    r"Failed to run module scripts.user": ("a script in spec.userData failed", "Correct the class's userData."),
}


def answer(installation: Installation, query: DiagnosisQuery) -> Outcome:
    if not query.name.startswith(PREFIX):  # every reader may ask, and must not see the consoles of other nodes
        raise InputError(f"{query.name} is no trial of `tidepack doctor --launch`")
    settings, now, key = installation.settings, installation.clock.time(), f"{query.namespace}/{query.name}"
    with installation.view.current() as state:
        claim = next((c for c in state.claims.values() if c.pool == query.name and c.instance_id), None)
        node_class = state.node_classes.get(claim.node_class) if claim else None
        if claim is None and any(pod.key == key for pod in state.pods.values()):
            found = Diagnosis(explain_pod(state, settings, installation.planner, key, (), now).summary)
        else:
            found = Diagnosis()
    if claim and node_class:
        found = _Instance(Aws(settings.region), settings.cluster_name, node_class.spec, claim).diagnose()
    print_json(found)
    return Outcome()


class _Instance:
    def __init__(self, aws: Aws, cluster: str, spec: NodeClassSpec, claim: NodeClaim) -> None:
        self._aws, self._cluster, self._spec, self._claim = aws, cluster, spec, claim
        self._unchecked: list[str] = []

    def diagnose(self) -> Diagnosis:
        """The surest evidence comes first."""
        sources = [self._subnet] if self._claim.node else [self._image, self._boot, self._access]
        cause, remedy = next((found for source in sources for found in self._despite_errors(source)), ("", ""))
        shown = () if self._claim.node else tuple(joining.complaints(self._console, self._spec.user_data))
        sentences = [f"The likely cause: {cause}."] if cause else []
        return Diagnosis(" ".join(sentences + self._unchecked), remedy, shown)

    def _despite_errors(self, source: Callable[[], Iterator[Cause]]) -> Iterator[Cause]:
        try:
            yield from source()
        except OutageError as error:
            self._unchecked.append(f"One check could not be made ({error}).")

    @cached_property
    def _console(self) -> str:
        try:
            return joining.console_output(self._aws, self._claim.instance_id)
        except OutageError as error:
            self._unchecked.append(f"The console could not be read ({error}).")
            return ""

    def _image(self) -> Iterator[Cause]:
        name, declared = joining.image_name(self._aws, self._claim.image), self._spec.family
        family = next((family for pattern, family in _FAMILIES.items() if re.match(pattern, name)), declared)
        if family != declared and declared in (AL2023, BOTTLEROCKET):
            yield (
                f"the image {self._claim.image} ({name}) is {family}, but its user data is {declared}'s",
                remedies.IMAGE,
            )

    def _boot(self) -> Iterator[Cause]:
        yield from (cause for pattern, cause in _CONSOLE_CAUSES.items() if re.search(pattern, self._console))
        # cloud-init says this on AL2023 too, but there nodeadm is heard from.
        if "(application/node.eks.aws)" in self._console and not re.search("(?i)nodeadm", self._console):
            yield f"the image {self._claim.image} shows no sign of nodeadm, which reads its user data", remedies.IMAGE

    def _access(self) -> Iterator[Cause]:
        role = profiles.role_arn(self._aws, self._cluster, self._spec)
        access = joining.access_of(self._aws, self._cluster, role) if role else None
        if access is Access.GRANTED:
            yield "the role has its access entry, so the node may not reach the API server", remedies.NETWORK
        elif access:
            yield access.describe(role), remedies.ACCESS_ENTRY

    def _subnet(self) -> Iterator[Cause]:
        if (free := joining.free_addresses(self._aws, self._claim.subnet)) < _FEW_ADDRESSES:
            yield f"the subnet {self._claim.subnet} is full, with {free} of its addresses free", remedies.ADDRESSES
