"""Launches, lists and terminates EC2 instances, and reads interruption notices."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from tidepack.adapters.aws import custom, fleets, nodeclasses, tags
from tidepack.adapters.aws.api import Aws, AwsError, Json, filters, tolerating
from tidepack.adapters.aws.catalog import fetch_catalog
from tidepack.adapters.aws.notices import read_notice
from tidepack.adapters.aws.templates import Templates, template_data
from tidepack.adapters.aws.userdata import ControlPlane, user_data
from tidepack.manifests.files.catalog import make_catalog, read_prices, with_prices
from tidepack.model import labels as keys
from tidepack.model.base import InputError, digest
from tidepack.model.catalog import Catalog
from tidepack.model.kubelet import machine
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.taints import UNREGISTERED
from tidepack.ports.cloud import Fleet, Instance, InstanceState, LaunchFailure, LaunchResult, Notice
from tidepack.ports.errors import BusyError, RefusedError

_STATES = {"pending": InstanceState.RUNNING, "running": InstanceState.RUNNING, "terminated": InstanceState.GONE}
_MAX_IDS_PER_FILTER = 100  # EC2 takes 200 filter values in one call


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
        if not self._cluster_name:  # an empty name in a tag filter must never match another cluster's resources
            raise InputError("clusterName: name the EKS cluster")
        return self._cluster_name

    def _describe_cluster(self) -> ControlPlane:
        found = self._aws.call("eks", "describe_cluster", name=self._cluster)["cluster"]
        if "endpoint" not in found or "data" not in found.get("certificateAuthority", {}):
            raise BusyError(f"the cluster {self._cluster} has no endpoint yet", 30)
        network = found.get("kubernetesNetworkConfig", {})
        cidr = network.get("serviceIpv4Cidr") or network.get("serviceIpv6Cidr", "")
        self._control_plane = ControlPlane(
            self._cluster, found["endpoint"], found["certificateAuthority"]["data"], cidr, found["version"]
        )
        return self._control_plane

    def catalog(self, last: Catalog) -> Catalog:
        prices = read_prices(self._price_file) if self._price_file else {}
        fetched = fetch_catalog(self._aws, last)
        return make_catalog([with_prices(instance_type, prices) for instance_type in fetched.types], fetched.fetched)

    def price_overrides(self) -> str:
        return digest(read_prices(self._price_file)) if self._price_file else ""

    def resolve(self, node_class: NodeClass, *, read_only: bool = False) -> ResolvedNodeClass:
        aws, spec = self._aws, node_class.spec
        try:
            custom.check(spec)
            return ResolvedNodeClass(
                node_class.spec_hash,
                subnets=nodeclasses.subnets(aws, spec),
                security_groups=nodeclasses.security_groups(aws, spec),
                images=nodeclasses.images(aws, spec, self._describe_cluster().version),
                instance_profile=nodeclasses.instance_profile(aws, self._cluster, spec, read_only=read_only),
            )
        except (InputError, AwsError) as error:
            return ResolvedNodeClass(node_class.spec_hash, problem=str(error))

    def prepare(self, fleet: Fleet) -> str:
        claim, spec, resolved = fleet.claim, fleet.node_class.spec, fleet.resolved
        cluster = self._control_plane or self._describe_cluster()
        subnet = next((subnet.id for subnet in resolved.subnets if subnet.zone == claim.zone), None)
        # Labels that vary by type or zone are patched onto the Node, so that one template serves many launches.
        labels = {k: v for k, v in claim.labels.items() if not k.startswith((keys.INSTANCE, keys.ZONE_ID))}
        taints = (*claim.taints, *claim.startup_taints, UNREGISTERED)
        templates: dict[str, str] = {}
        images = {}
        for instance_type in fleet.types:
            if len(set(templates.values())) == fleets.MAX_TEMPLATES:
                break
            if image := resolved.image_for(instance_type.arch, instance_type.image_variant):
                boot_script = user_data(
                    cluster, spec, machine(instance_type, spec, self._reserved_enis), labels, taints
                )
                templates[instance_type.name] = self._templates.ensure(
                    template_data(spec, resolved, image.id, boot_script), spec.tags
                )
                images[instance_type.name] = image.id
        if not subnet or not templates:
            raise RefusedError(
                f"node class {claim.node_class} no longer has a subnet in {claim.zone} or a fitting image"
            )
        own_tags = spec.tags | tags.owned(self._cluster) | {tags.CLUSTER_UID: fleet.cluster_uid}
        request = fleets.fleet_request(claim, subnet, templates, own_tags)
        recorded = {
            "format": 1,
            "pool": claim.pool,
            "images": images,
            "groups": resolved.security_groups,
            "fleet": request,
        }
        return json.dumps(recorded, separators=(",", ":"))

    def launch(self, request: str) -> LaunchResult:
        recorded = json.loads(request)
        fleet, pool = recorded["fleet"], recorded["pool"]
        try:
            reply = self._create_fleet(fleet)
        except AwsError as error:
            return self._after_refusal(fleet, pool, error)
        placement = next(fleets.overrides(fleet))
        instances = tuple(
            Instance(
                instance_id,
                entry["InstanceType"],
                placement["AvailabilityZone"],
                _provider_id(placement["AvailabilityZone"], instance_id),
                token=fleet["ClientToken"],
                image=recorded["images"].get(entry["InstanceType"], ""),
                subnet=placement["SubnetId"],
                security_groups=tuple(recorded["groups"]),
            )
            for entry in reply.get("Instances", ())
            for instance_id in entry["InstanceIds"]
        )
        return self._launch_result(instances, fleets.reply_failures(fleet, pool, reply))

    def _create_fleet(self, fleet: Json) -> Json:
        count = fleet["TargetCapacitySpecification"]["TotalTargetCapacity"]
        try:
            return self._aws.call("ec2", "create_fleet", launches=count, **fleet)
        except AwsError as error:
            if error.code not in fleets.MISSING_TEMPLATE:
                raise
        self._templates.restore(fleets.template_names(fleet))
        return self._aws.call("ec2", "create_fleet", **fleet)

    def _after_refusal(self, fleet: Json, pool: str, error: AwsError) -> LaunchResult:
        # This call may be a replay of one that EC2 accepted, so look for its instances first.
        with tolerating(""):  # any error: if listing is denied too, the reaper terminates such instances later
            if earlier := self.instances(token=fleet["ClientToken"]):
                return LaunchResult(tuple(earlier))
        if error.code == "IdempotentParameterMismatch":
            raise BusyError("an earlier call used this token, and its instances are not listed yet", 5)
        return self._launch_result((), fleets.failures(fleet, pool, error.code, error.detail, fleets.overrides(fleet)))

    def _launch_result(self, instances: tuple[Instance, ...], failures: Iterable[LaunchFailure]) -> LaunchResult:
        result = LaunchResult(instances, tuple(failures))
        if any(failure.code in fleets.MISSING_TEMPLATE for failure in result.failures):
            self._templates.forget()  # the next launch creates the template again
        return result

    def _describe_instances(self, conditions: dict[str, list[str]]) -> Iterator[Json]:
        # InstanceIds would fail the call for an id that is not listed yet and would ignore our tag, so use filters.
        ours = filters({f"tag:{tags.CLUSTER}": [self._cluster], **conditions})
        for reservation in self._aws.pages(
            "ec2", "describe_instances", "Reservations", patience=1, Filters=ours, MaxResults=1000
        ):
            # A filter takes * and ? as wildcards, so the tag is compared once more.
            yield from (
                found for found in reservation["Instances"] if tags.of(found).get(tags.CLUSTER) == self._cluster
            )

    def instances(self, *, ids: Sequence[str] = (), token: str = "") -> list[Instance]:
        conditions = {f"tag:{tags.ATTEMPT}": [token]} if token else {}
        conditions |= {"instance-id": list(ids)} if 0 < len(ids) <= _MAX_IDS_PER_FILTER else {}
        listed = map(_instance, self._describe_instances(conditions))
        return [found for found in listed if (not ids or found.id in ids) and token in ("", found.token)]

    def lookup(self, instance_id: str) -> Instance | None:
        with tolerating("InvalidInstanceID.NotFound"):
            reply = self._aws.call("ec2", "describe_instances", patience=1, InstanceIds=[instance_id])
            listed = (_instance(found) for group in reply["Reservations"] for found in group["Instances"])
            return next((found for found in listed if found.id == instance_id), None)
        return None

    def name_instance(self, instance: Instance, claim: NodeClaim) -> None:
        with tolerating("NotFound"):
            named = {tags.CLAIM: claim.name} | ({} if instance.named else {"Name": claim.node})
            self._aws.call("ec2", "create_tags", Resources=[instance.id], Tags=tags.listed(named))

    def terminate(self, instance_id: str) -> bool:
        # Look it up by our tag first, so that a wrong id can never terminate an instance that is not ours.
        for instance in self.instances(ids=[instance_id]):
            with tolerating("InvalidInstanceID.NotFound"):
                if instance.state is not InstanceState.GONE:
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
        with tolerating("ReceiptHandleIsInvalid"):  # it was delivered again, and that delivery will be deleted instead
            self._aws.call("sqs", "delete_message", QueueUrl=self._queue_url, ReceiptHandle=notice.receipt)

    def tidy(self) -> None:
        running = self._describe_instances({"instance-state-name": ["pending", "running"]})
        self._templates.delete_unused({tags.of(found).get(tags.TEMPLATE, "") for found in running})


def _provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance(found: Json) -> Instance:
    instance_tags, zone = tags.of(found), found["Placement"]["AvailabilityZone"]
    return Instance(
        found["InstanceId"],
        found["InstanceType"],
        zone,
        _provider_id(zone, found["InstanceId"]),
        state=_STATES.get(found["State"]["Name"], InstanceState.STOPPED),
        token=instance_tags.get(tags.ATTEMPT, ""),
        claim=instance_tags.get(tags.CLAIM, ""),
        named="Name" in instance_tags,
        launched=found["LaunchTime"].timestamp(),
        image=found.get("ImageId", ""),
        subnet=found.get("SubnetId", ""),
        security_groups=tuple(group["GroupId"] for group in found.get("SecurityGroups", ())),
        pool=instance_tags.get(tags.POOL, ""),
        cluster_uid=instance_tags.get(tags.CLUSTER_UID, ""),
    )
