"""Instances. They are kept here because moto is slow with hundreds of them and forgets their templates."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from tests.harness.ec2.capacity_reservations import market_of
from tests.harness.ec2.catalog import architectures, specs
from tests.harness.ec2.listing import check_tags, select, tag_dict, tag_list
from tests.harness.ec2.wire import ACCOUNT, ZONE_IDS, AwsError, new_id

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
TERMINATED_BY_A_CALL = "Client.UserInitiatedShutdown", "User initiated shutdown"
UNUSABLE_KEY = "Client.InvalidKMSKey.InvalidState", "The KMS key provided is in an incorrect state"


@dataclass(frozen=True)
class Instance:
    id: str
    index: int  # in order of launch, from 0
    type: str
    zone: str
    capacity_type: str
    price: float
    tags: dict
    image: str
    user_data: str = field(repr=False)
    subnet: str
    launch_time: float  # seconds since the epoch
    visible_at: float
    state: str = "running"
    client_token: str | None = None  # that of the CreateFleet call
    template: dict = field(default_factory=dict, repr=False)  # LaunchTemplateData, with the override applied
    security_groups: tuple = ()
    impaired_since: float | None = None
    failed_checks: tuple = ("instance", "system")  # those that fail while it is impaired; a third is "attached-ebs"
    state_reason: tuple | None = None  # (code, message)
    protected: bool = False  # against termination
    reservation: str | None = None  # the capacity reservation that it runs in

    @property
    def provider_id(self):
        return f"aws:///{self.zone}/{self.id}"

    @property
    def private_ip(self):
        return f"10.0.{self.index // 250}.{self.index % 250 + 4}"

    @property
    def private_dns_name(self):
        return f"ip-{self.private_ip.replace('.', '-')}.ec2.internal"


FIELDS = {
    "instance-id": lambda i: i.id,
    "instance-state-name": lambda i: i.state,
    "instance-type": lambda i: i.type,
    "instance-lifecycle": lambda i: "spot" if i.capacity_type == "spot" else market_of(i.template),
    "availability-zone": lambda i: i.zone,
    "image-id": lambda i: i.image,
    "placement-group-name": lambda i: i.template.get("Placement", {}).get("GroupName"),
    "iam-instance-profile.arn": lambda i: _profile_arn(i),
    "subnet-id": lambda i: i.subnet,
    "private-dns-name": lambda i: i.private_dns_name,
    "client-token": lambda i: _own_token(i),
}


class Instances:
    def __init__(self, pager):
        self._pager = pager
        self.by_id = {}
        self.addresses_used = Counter()  # by subnet
        self.unusable_keys = set()  # KMS keys that are disabled, or that the caller may not use
        self.disrupted_zones = set()
        self.shutdown_seconds, self.clock = 0, time.time  # how long an instance is shutting-down, and by which clock
        self._shutting_down = {}  # until when, by id

    def launch(self, hidden_for=0, age=0, id=None, **details):
        now, name = time.time(), id or new_id("i")
        instance = Instance(name, len(self.by_id), launch_time=now - age, visible_at=now + hidden_for, **details)
        # The key is first used after the launch has been accepted.
        volumes = instance.template.get("BlockDeviceMappings", [])
        if any(volume.get("Ebs", {}).get("KmsKeyId") in self.unusable_keys for volume in volumes):
            instance = replace(instance, state="terminated", state_reason=UNUSABLE_KEY)
        self.by_id[instance.id] = instance
        self._count(instance, 1)
        return instance

    def update(self, instance_id, **changes):
        self._count(self.by_id[instance_id], -1)
        self.by_id[instance_id] = replace(self.by_id[instance_id], **changes)
        self._count(self.by_id[instance_id], 1)

    def _count(self, instance, sign):
        if instance.state != "terminated":
            self.addresses_used[instance.subnet] += sign

    def visible(self, ids=None):
        """The listed instances, or all. One bad id fails the lot."""
        now = time.time()
        for name in [name for name, until in self._shutting_down.items() if until <= self.clock()]:
            del self._shutting_down[name]
            self.update(name, state="terminated")
        if not ids:
            return [instance for instance in self.by_id.values() if instance.visible_at <= now]
        if malformed := [i for i in ids if not i.startswith("i-")]:
            raise AwsError("InvalidInstanceID.Malformed", f'Invalid id: "{malformed[0]}"')
        if missing := [i for i in ids if i not in self.by_id or self.by_id[i].visible_at > now]:
            wording = "ID '{}' does" if len(missing) == 1 else "IDs '{}' do"
            raise AwsError("InvalidInstanceID.NotFound", f"The instance {wording.format(', '.join(missing))} not exist")
        return [self.by_id[i] for i in dict.fromkeys(ids)]

    def _listed(self, params):
        if params.get("InstanceIds") and "MaxResults" in params:
            raise AwsError("InvalidParameterCombination", "InstanceIds cannot be used with MaxResults")
        return self.visible(params.get("InstanceIds"))

    def describe_instances(self, params):
        listed = self._listed(params)
        # The API reference says that the call then fails, unless it names only instances of other zones.
        if self.disrupted_zones and not (
            params.get("InstanceIds") and self.disrupted_zones.isdisjoint(i.zone for i in listed)
        ):
            raise AwsError("Unavailable", "The service is unavailable in an Availability Zone")
        found = select(listed, params, FIELDS, lambda instance: instance.tags)
        if params.get("InstanceIds"):
            return {"Reservations": [_reservation(instance) for instance in found]}
        return self._pager.page("Reservations", found, params, FIELDS["instance-id"], _reservation)

    def describe_instance_status(self, params):
        fields = {
            "instance-state-name": FIELDS["instance-state-name"],
            "instance-status.status": lambda instance: _health(instance, "instance"),
            "system-status.status": lambda instance: _health(instance, "system"),
            "attached-ebs-status.status": lambda instance: _health(instance, "attached-ebs"),
            "event.code": lambda instance: None,
        }
        found = [i for i in self._listed(params) if i.state == "running" or params.get("IncludeAllInstances")]
        return self._pager.page("InstanceStatuses", select(found, params, fields), params, lambda i: i.id, _status)

    def terminate_instances(self, params):
        if not 1 <= len(params.get("InstanceIds", [])) <= 1000:
            raise AwsError("InvalidParameterCombination", "Give from 1 to 1000 instances")
        changes, instances = [], self.visible(params["InstanceIds"])
        # A protected instance fails the call, and keeps those of its own zone. The others are terminated all the same.
        protected = {instance.zone: instance.id for instance in instances if instance.protected}
        for instance in (instance for instance in instances if instance.zone not in protected):
            if instance.state not in ("shutting-down", "terminated"):
                state = "shutting-down" if self.shutdown_seconds else "terminated"
                self.update(instance.id, state=state, state_reason=TERMINATED_BY_A_CALL)
                self._shutting_down[instance.id] = self.clock() + self.shutdown_seconds
            current = _state("terminated" if instance.state == "terminated" else "shutting-down")
            changes.append(
                {"InstanceId": instance.id, "PreviousState": _state(instance.state), "CurrentState": current}
            )
        if protected:
            advice = "Modify its 'disableApiTermination' instance attribute and try again."
            message = f"The instance '{min(protected.values())}' may not be terminated. {advice}"
            raise AwsError("OperationNotPermitted", message)
        return {"TerminatingInstances": changes}

    def create_tags(self, params):
        instances = self.visible(params["Resources"])
        for instance in instances:
            check_tags(params["Tags"], instance.tags)
        for instance in instances:
            self.update(instance.id, tags=instance.tags | tag_dict(params["Tags"]))
        return {}


def _profile_arn(instance):
    name = instance.template.get("IamInstanceProfile", {}).get("Name")
    return name and f"arn:aws:iam::{ACCOUNT}:instance-profile/{name}"


def _own_token(instance):
    # A fleet makes its own launch calls, so nothing promises that an instance shows the fleet's ClientToken.
    return f"launch-{instance.id[2:]}"


def _cpu_options(info):
    return {"CoreCount": info.get("DefaultCores"), "ThreadsPerCore": info.get("DefaultThreadsPerCore")}


def _state(name):
    return {"Name": name, "Code": STATE_CODES[name]}


def _health(instance, check):
    return "impaired" if instance.impaired_since and check in instance.failed_checks else "ok"


def _summary(instance, check):
    status, detail = _health(instance, check), {"Name": "reachability", "Status": "passed"}
    if status == "impaired":
        detail |= {"Status": "failed", "ImpairedSince": datetime.fromtimestamp(instance.impaired_since, UTC)}
    return {"Status": status, "Details": [detail]}


def _status(instance):
    return {
        "InstanceId": instance.id,
        "AvailabilityZone": instance.zone,
        "InstanceState": _state(instance.state),
        "InstanceStatus": _summary(instance, "instance"),
        "SystemStatus": _summary(instance, "system"),
        "AttachedEbsStatus": _summary(instance, "attached-ebs"),
    }


def _reservation(instance):
    described = {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "ImageId": instance.image,
        "Architecture": architectures(instance.type)[-1],
        "State": _state(instance.state),
        "LaunchTime": datetime.fromtimestamp(int(instance.launch_time), UTC),
        "Placement": {"AvailabilityZone": instance.zone, "AvailabilityZoneId": ZONE_IDS[instance.zone]}
        | instance.template.get("Placement", {}),
        "InstanceLifecycle": FIELDS["instance-lifecycle"](instance),
        "CapacityReservationId": instance.reservation,
        "CapacityReservationSpecification": instance.template.get("CapacityReservationSpecification"),
        "CpuOptions": _cpu_options(specs()[instance.type]["VCpuInfo"]),
        "ClientToken": _own_token(instance),
        "PrivateDnsName": "",
        "Tags": tag_list(instance.tags) or None,
    }
    if instance.state_reason:
        described["StateReason"] = {"Code": instance.state_reason[0], "Message": ": ".join(instance.state_reason)}
    # A terminated instance has lost its network interface.
    if instance.state != "terminated":
        described |= {
            "SubnetId": instance.subnet,
            "PrivateDnsName": instance.private_dns_name,
            "PrivateIpAddress": instance.private_ip,
            "SecurityGroups": [{"GroupId": group} for group in instance.security_groups],
        }
    return {"ReservationId": f"r-{instance.id[2:]}", "OwnerId": ACCOUNT, "Instances": [described]}
