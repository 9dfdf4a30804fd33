"""The cloud port."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property

from tidepack.adapters.aws import fleets, nodeclasses, tags
from tidepack.adapters.aws.api import Aws, AwsError, Json, filters, tolerating
from tidepack.adapters.aws.catalog import fetch_catalog
from tidepack.adapters.aws.notices import read_notice
from tidepack.adapters.aws.templates import Templates, template_data
from tidepack.adapters.aws.userdata import ControlPlane, user_data
from tidepack.manifests.catalog import make_catalog, read_prices, with_prices
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.catalog import Catalog
from tidepack.model.claims import Claim
from tidepack.model.kubelet import machine
from tidepack.model.nodeclasses import NodeClass, Resolved
from tidepack.model.taints import UNREGISTERED
from tidepack.ports import Failure, Fleet, Instance, Launched, Notice, RefusedError, State

_STATES = {"pending": State.RUNNING, "running": State.RUNNING, "terminated": State.GONE}


class AwsCloud:
    def __init__(
        self, aws: Aws, cluster: str, *, queue: str = "", price_file: str = "", reserved_enis: int = 0
    ) -> None:
        self._aws, self._cluster_name = aws, cluster
        self._queue, self._price_file, self._reserved_enis = queue, price_file, reserved_enis
        self._templates = Templates(aws, cluster)
        self._control_plane: ControlPlane | None = None

    @property
    def _cluster(self) -> str:
        if not self._cluster_name:  # an empty name in a tag filter must never pass for "ours"
            raise InputError("clusterName: name the EKS cluster")
        return self._cluster_name

    def _describe_cluster(self) -> ControlPlane:
        found = self._aws.call("eks", "describe_cluster", name=self._cluster)["cluster"]
        network = found.get("kubernetesNetworkConfig", {})
        cidr = network.get("serviceIpv4Cidr") or network.get("serviceIpv6Cidr", "")
        self._control_plane = ControlPlane(
            self._cluster, found["endpoint"], found["certificateAuthority"]["data"], cidr, found["version"]
        )
        return self._control_plane

    def catalog(self, last: Catalog) -> Catalog:
        prices = read_prices(self._price_file) if self._price_file else {}
        fetched = fetch_catalog(self._aws, last)
        return make_catalog([with_prices(kind, prices) for kind in fetched.types], fetched.fetched)

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> Resolved:
        aws, spec = self._aws, node_class.spec
        try:
            return Resolved(
                node_class.spec_hash,
                subnets=nodeclasses.subnets(aws, spec),
                security_groups=nodeclasses.security_groups(aws, spec),
                images=nodeclasses.images(aws, spec, self._describe_cluster().version),
                instance_profile=nodeclasses.instance_profile(aws, self._cluster, spec, read_only=read_only),
            )
        except (nodeclasses.UnresolvedError, AwsError) as error:
            return Resolved(node_class.spec_hash, problem=str(error))

    def prepare(self, fleet: Fleet) -> str:
        claim, spec, resolved = fleet.claim, fleet.node_class.spec, fleet.resolved
        cluster = self._control_plane or self._describe_cluster()
        subnet = next((subnet.id for subnet in resolved.subnets if subnet.zone == claim.zone), None)
        # Labels that vary by type or zone are patched onto the Node, so that one template serves many launches.
        labels = {k: v for k, v in claim.labels.items() if not k.startswith((keys.INSTANCE, keys.ZONE_ID))}
        taints = (*claim.taints, *claim.startup_taints, UNREGISTERED)
        templates, images = {}, {}
        for kind in fleet.types:
            if image := resolved.image_for(kind.arch, kind.image_variant):
                joining = user_data(cluster, spec, machine(kind, spec, self._reserved_enis), labels, taints)
                templates[kind.name] = self._templates.ensure(
                    template_data(spec, resolved, image.id, joining), spec.tags
                )
                images[kind.name] = image.id
        if not subnet or not templates:
            raise RefusedError(
                f"node class {claim.node_class} no longer has a subnet in {claim.zone} or a fitting image"
            )
        request = fleets.fleet_request(claim, subnet, templates, spec.tags | tags.owned(self._cluster))
        recorded = {
            "format": 1,
            "pool": claim.pool,
            "images": images,
            "groups": resolved.security_groups,
            "fleet": request,
        }
        return json.dumps(recorded, separators=(",", ":"))

    def launch(self, request: str) -> Launched:
        recorded = json.loads(request)
        fleet, pool = recorded["fleet"], recorded["pool"]
        self._aws.wait_for_turn("instances", fleet["TargetCapacitySpecification"]["TotalTargetCapacity"])
        try:
            reply = self._aws.call("ec2", "create_fleet", **fleet)
        except AwsError as error:
            # This may be a repeat, and the first call may have been accepted before things went wrong.
            earlier = (
                tuple(self.instances(token=fleet["ClientToken"])) if error.code == "IdempotentParameterMismatch" else ()
            )
            return self._answer(
                earlier, fleets.failures(fleet, pool, error.code, error.detail, fleets.overrides(fleet))
            )
        where = next(fleets.overrides(fleet))
        instances = tuple(
            Instance(
                instance_id,
                entry["InstanceType"],
                where["AvailabilityZone"],
                _provider_id(where["AvailabilityZone"], instance_id),
                token=fleet["ClientToken"],
                image=recorded["images"].get(entry["InstanceType"], ""),
                subnet=where["SubnetId"],
                security_groups=tuple(recorded["groups"]),
            )
            for entry in reply.get("Instances", ())
            for instance_id in entry["InstanceIds"]
        )
        return self._answer(instances, self._errors(fleet, pool, reply))

    def _errors(self, fleet: Json, pool: str, reply: Json) -> Iterator[Failure]:
        for error in reply.get("Errors", ()):
            named = error.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
            failed = [named] if "InstanceType" in named else fleets.overrides(fleet)
            yield from fleets.failures(
                fleet, pool, error.get("ErrorCode", "Unknown"), error.get("ErrorMessage", ""), failed
            )

    def _answer(self, instances: tuple[Instance, ...], failures: Iterator[Failure]) -> Launched:
        answer = Launched(instances, tuple(failures))
        if any(failure.code in fleets.MISSING_TEMPLATE for failure in answer.failures):
            self._templates.forget()  # the pods' next claim makes it again
        return answer

    def _described(self, conditions: dict[str, list[str]]) -> Iterator[Json]:
        # Filters, not InstanceIds: those would fail the call for an id that is not listed yet, and ignore our tag.
        ours = filters({f"tag:{tags.CLUSTER}": [self._cluster], **conditions})
        for reservation in self._aws.pages(
            "ec2", "describe_instances", "Reservations", patience=1, Filters=ours, MaxResults=1000
        ):
            # A filter takes * and ? as wildcards, so the tag is compared once more.
            yield from (
                found for found in reservation["Instances"] if tags.of(found).get(tags.CLUSTER) == self._cluster
            )

    def instances(self, *, ids: Sequence[str] = (), token: str = "") -> list[Instance]:
        conditions = ({"instance-id": list(ids)} if ids else {}) | ({f"tag:{tags.ATTEMPT}": [token]} if token else {})
        return [_instance(found) for found in self._described(conditions)]

    def name_instance(self, instance: Instance, claim: Claim) -> None:
        with tolerating("NotFound"):
            named = {tags.CLAIM: claim.name} | ({} if instance.named else {"Name": claim.node})
            self._aws.call("ec2", "create_tags", Resources=[instance.id], Tags=tags.listed(named))

    def terminate(self, instance_id: str) -> bool:
        # Looked up by our tag first, so that no wrong id, wherever it came from, can end another's instance.
        for instance in self.instances(ids=[instance_id]):
            with tolerating("InvalidInstanceID.NotFound"):
                if instance.state is not State.GONE:
                    self._aws.call("ec2", "terminate_instances", InstanceIds=[instance_id])
                return True
        return False

    @cached_property
    def _queue_url(self) -> str:
        return str(self._aws.call("sqs", "get_queue_url", QueueName=self._queue)["QueueUrl"])

    def notices(self) -> list[Notice]:
        if not self._queue:
            return []
        # A wait above zero makes SQS ask all of its servers, not a sample.
        options = {"MaxNumberOfMessages": 10, "WaitTimeSeconds": 1, "VisibilityTimeout": 20}
        messages = self._aws.call("sqs", "receive_message", patience=1, QueueUrl=self._queue_url, **options).get(
            "Messages", ()
        )
        return [read_notice(message["ReceiptHandle"], message.get("Body", "")) for message in messages]

    def acknowledge(self, notice: Notice) -> None:
        self._aws.call("sqs", "delete_message", QueueUrl=self._queue_url, ReceiptHandle=notice.receipt)

    def tidy(self) -> None:
        running = self._described({"instance-state-name": ["pending", "running"]})
        self._templates.delete_unused({tags.of(found).get(tags.TEMPLATE, "") for found in running})


def _provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance(found: Json) -> Instance:
    own, zone = tags.of(found), found["Placement"]["AvailabilityZone"]
    return Instance(
        found["InstanceId"],
        found["InstanceType"],
        zone,
        _provider_id(zone, found["InstanceId"]),
        state=_STATES.get(found["State"]["Name"], State.STOPPED),
        token=own.get(tags.ATTEMPT, ""),
        claim=own.get(tags.CLAIM, ""),
        named="Name" in own,
        launched=found["LaunchTime"].timestamp(),
        image=found.get("ImageId", ""),
        subnet=found.get("SubnetId", ""),
        security_groups=tuple(group["GroupId"] for group in found.get("SecurityGroups", ())),
    )
