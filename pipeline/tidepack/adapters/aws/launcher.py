"""Prepares a fleet request, sends it and reads its answer."""

import json
from collections.abc import Iterable

from tidepack.adapters.aws import fleets, tags
from tidepack.adapters.aws.api import AwsError, Json, tolerating
from tidepack.adapters.aws.capacity_reservations import confined_to_reservation, template_options
from tidepack.adapters.aws.instances import AwsInstances, provider_id
from tidepack.adapters.aws.placement import confined, placement_of
from tidepack.adapters.aws.templates import NodeOptions, template_data
from tidepack.adapters.aws.userdata import user_data
from tidepack.model import labels as keys
from tidepack.model.kubelet import machine
from tidepack.model.taints import UNREGISTERED
from tidepack.ports.cloud import Fleet, Instance, LaunchFailure, LaunchResult
from tidepack.ports.errors import BusyError, NodeClassError, RefusedError


class AwsLauncher(AwsInstances):
    def prepare(self, fleet: Fleet) -> str:
        try:
            return self._prepare(fleet)
        except AwsError as error:  # from making a launch template
            if fleets.is_permanent(error.code, error.detail):
                raise NodeClassError(str(error)) from None
            raise

    def _prepare(self, fleet: Fleet) -> str:
        claim, spec, resolved = fleet.claim, fleet.node_class.spec, fleet.resolved
        cluster = self._control_plane or self._describe_cluster()
        subnets, planned = [s.id for s in resolved.subnets if s.zone == claim.zone], claim.annotations.get(keys.SUBNET)
        subnet = planned if planned in subnets else next(iter(subnets), None)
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
                node = NodeOptions.of(claim, instance_type, spec, cluster)
                data = template_data(spec, resolved, image.id, boot_script, node) | template_options(claim, spec)
                templates[instance_type.name] = self._templates.ensure(data, spec.tags)
                images[instance_type.name] = image.id
        if not subnet or not templates:
            raise RefusedError(
                f"node class {claim.node_class} no longer has a subnet in {claim.zone} or a fitting image"
            )
        own_tags = spec.tags | tags.owned(self._cluster) | {tags.CLUSTER_UID: fleet.cluster_uid}
        request = fleets.fleet_request(claim, subnet, templates, own_tags)
        request |= {"Context": spec.context} if spec.context else {}
        recorded = {
            "format": 1,
            "pool": claim.pool,
            "images": images,
            "groups": resolved.security_groups,
            "placement": placement_of(spec, claim.labels),
            "fleet": request,
        }
        if claim.capacity_type == keys.RESERVED:
            recorded["reservation"] = claim.labels[keys.RESERVATION_ID]
        return json.dumps(recorded, separators=(",", ":"))

    def launch(self, request: str) -> LaunchResult:
        recorded = json.loads(request)
        return confined_to_reservation(confined(self._launch(recorded), recorded), recorded)

    def _launch(self, recorded: Json) -> LaunchResult:
        fleet, pool = recorded["fleet"], recorded["pool"]
        try:
            reply = self._create_fleet(fleet)
        except AwsError as error:
            return self._after_refusal(fleet, pool, error)
        if any(error.get("ErrorCode", "").startswith(fleets.IN_PROGRESS) for error in reply.get("Errors", ())):
            raise BusyError("an earlier call with this token is still in progress", 2)
        placement = next(fleets.overrides(fleet))
        instances = tuple(
            Instance(
                instance_id,
                entry["InstanceType"],
                placement["AvailabilityZone"],
                provider_id(placement["AvailabilityZone"], instance_id),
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
