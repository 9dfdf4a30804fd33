"""Lists, names and terminates the cluster's instances."""

from collections.abc import Iterator, Sequence

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import Json, filters, tolerating
from tidepack.adapters.aws.batches import call_in_batches
from tidepack.model.instances import TerminateOutcome, TerminateResult
from tidepack.model.nodeclaims import NodeClaim
from tidepack.ports.cloud import Instance, InstanceState

_STATES = {"pending": InstanceState.RUNNING, "running": InstanceState.RUNNING, "terminated": InstanceState.GONE}
_MAX_IDS_PER_FILTER = 100  # EC2 takes 200 filter values in one call
_MAX_IDS_PER_LOOKUP = 500
_MAX_IDS_PER_TERMINATION = 100  # each id takes a token of the account's, even in a call that fails
_BAD_ID = "InvalidInstanceID"
_ACCEPTED, _UNKNOWN = TerminateResult(TerminateOutcome.ACCEPTED), TerminateResult(TerminateOutcome.UNKNOWN)
_KEY_ADVICE = "check that the KMS key of its volumes is enabled, and that tidepack's role may use it"
# The codes of StateReason that a node class causes, and what to do. EC2 reports a key that is denied as either of two.
_CLASS_FAULTS = {
    "Client.InvalidKMSKey": _KEY_ADVICE,
    "Client.InternalError": _KEY_ADVICE,
    "Client.InvalidSnapshot": "check the snapshots of its image and of blockDeviceMappings",
}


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

    def _describe_by_id(self, ids: Sequence[str]) -> dict[str, Json | None]:
        """Unlike a listing, this works while a zone is disrupted, as long as it names no instance there."""

        def describe(batch: Sequence[str]) -> Json:
            return self._aws.call("ec2", "describe_instances", patience=1, InstanceIds=list(batch))

        answers = call_in_batches(describe, ids, _MAX_IDS_PER_LOOKUP, _BAD_ID)
        described: dict[str, Json | None] = dict.fromkeys(answers.errors)
        for batch, reply in answers.replies:
            listed = {found["InstanceId"]: found for group in reply["Reservations"] for found in group["Instances"]}
            described |= {name: listed.get(name) for name in batch}
        return described

    def lookup(self, *ids: str) -> dict[str, Instance | None]:
        return {name: _instance(found) if found else None for name, found in self._describe_by_id(ids).items()}

    def name_instance(self, instance: Instance, claim: NodeClaim) -> None:
        with tolerating("NotFound"):
            named = {tags.CLAIM: claim.name} | ({} if instance.named else {"Name": claim.node})
            self._aws.call("ec2", "create_tags", Resources=[instance.id], Tags=tags.listed(named))

    def terminate(self, *ids: str) -> dict[str, TerminateResult]:
        results, alive, cluster = dict[str, TerminateResult](), [], self._cluster
        # Their tags are read first, so that a wrong id can never terminate an instance that is not ours.
        for name, found in self._describe_by_id(ids).items():
            if found is None:
                results[name] = _UNKNOWN
            elif tags.of(found).get(tags.CLUSTER) != cluster:
                results[name] = TerminateResult(TerminateOutcome.NOT_OURS)
            elif found["State"]["Name"] == "terminated":
                results[name] = _ACCEPTED
            else:
                alive.append(name)

        def terminate(batch: Sequence[str]) -> Json:
            return self._aws.call("ec2", "terminate_instances", InstanceIds=list(batch))

        answers = call_in_batches(terminate, alive, _MAX_IDS_PER_TERMINATION)
        for name, error in answers.errors.items():
            refused = TerminateResult(TerminateOutcome.REFUSED, str(error))
            results[name] = _UNKNOWN if error.code.startswith(_BAD_ID) else refused
        return results | {name: _ACCEPTED for batch, _ in answers.replies for name in batch}

    def tidy(self) -> None:
        running = self._describe_instances({"instance-state-name": ["pending", "running"]})
        self._templates.delete_unused({tags.of(found).get(tags.TEMPLATE, "") for found in running})


def provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance(found: Json) -> Instance:
    instance_tags, zone = tags.of(found), found["Placement"]["AvailabilityZone"]
    state = _STATES.get(found["State"]["Name"], InstanceState.STOPPED)
    # An instance that was stopped and started again may still show why it stopped.
    reason, class_fault = _end_reason({} if state is InstanceState.RUNNING else found.get("StateReason", {}))
    return Instance(
        found["InstanceId"],
        found["InstanceType"],
        zone,
        provider_id(zone, found["InstanceId"]),
        state=state,
        token=instance_tags.get(tags.ATTEMPT, ""),
        claim=instance_tags.get(tags.CLAIM, ""),
        named="Name" in instance_tags,
        launched=found["LaunchTime"].timestamp(),
        image=found.get("ImageId", ""),
        subnet=found.get("SubnetId", ""),
        security_groups=tuple(group["GroupId"] for group in found.get("SecurityGroups", ())),
        pool=instance_tags.get(tags.POOL, ""),
        cluster_uid=instance_tags.get(tags.CLUSTER_UID, ""),
        end_reason=reason,
        class_fault=class_fault,
        reservation=found.get("CapacityReservationId", ""),
    )


def _end_reason(state_reason: Json) -> tuple[str, bool]:
    """The reason in words, and whether it is the node class's fault."""
    code = state_reason.get("Code", "")
    if not code or code.startswith("Client.UserInitiated"):
        return "", False
    message = state_reason.get("Message", "").removeprefix(code).strip(":. ")  # it usually repeats the code
    reason = f"{code}: {message}" if message else code
    advice = next((advice for prefix, advice in _CLASS_FAULTS.items() if code.startswith(prefix)), "")
    return (f"{reason}; {advice}", True) if advice else (reason, False)
