"""Lists, names and terminates the cluster's instances."""

from collections.abc import Iterator, Sequence

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import Json, filters, tolerating
from tidepack.model.nodeclaims import NodeClaim
from tidepack.ports.cloud import Instance, InstanceState

_STATES = {"pending": InstanceState.RUNNING, "running": InstanceState.RUNNING, "terminated": InstanceState.GONE}
_MAX_IDS_PER_FILTER = 100  # EC2 takes 200 filter values in one call


class AwsInstances(Account):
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

    def tidy(self) -> None:
        running = self._describe_instances({"instance-state-name": ["pending", "running"]})
        self._templates.delete_unused({tags.of(found).get(tags.TEMPLATE, "") for found in running})


def provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance(found: Json) -> Instance:
    instance_tags, zone = tags.of(found), found["Placement"]["AvailabilityZone"]
    return Instance(
        found["InstanceId"],
        found["InstanceType"],
        zone,
        provider_id(zone, found["InstanceId"]),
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
