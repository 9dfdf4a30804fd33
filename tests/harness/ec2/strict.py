"""StrictAws: what a test sets up, breaks and inspects."""

import base64
import json
import threading
from collections import Counter, defaultdict

from tests.harness.ec2 import events, policy, routing
from tests.harness.ec2.backend import Moto, environment
from tests.harness.ec2.capacity_reservations import CapacityReservations
from tests.harness.ec2.catalog import Catalog, architectures, specs
from tests.harness.ec2.cni import Cni
from tests.harness.ec2.controller_policy import controller_policy
from tests.harness.ec2.fleet import Fleets
from tests.harness.ec2.images import KUBERNETES_VERSION, Images
from tests.harness.ec2.instances import Instances
from tests.harness.ec2.joining import Joining
from tests.harness.ec2.listing import Pager, like, tag_list
from tests.harness.ec2.placement import PlacementGroups
from tests.harness.ec2.quotas import STANDARD, Quotas
from tests.harness.ec2.server import Server
from tests.harness.ec2.templates import Templates
from tests.harness.ec2.throttle import Throttle
from tests.harness.ec2.wire import ACCOUNT, REGION, ZONES
from tests.harness.ec2.zonal_shifts import ZonalShifts

CERTIFICATE = b"-----BEGIN CERTIFICATE-----\ndGVzdA==\n-----END CERTIFICATE-----\n"


class StrictAws:
    """One account in us-east-1. `types` narrows the price table; `catalog` is a CSV file that replaces it.

    Whoever calls with `env()` is held to `policy`, which is the shipped one until a test sets another, or None.
    """

    def __init__(self, types=None, catalog=None, cluster="test", discovery="test", role="test-node", throttling=True):
        self._types, self._catalog, self._throttling = types, catalog, throttling
        self.cluster_name, self.discovery, self.role = cluster, discovery, role
        self.queue_name = f"{cluster}-interruptions"
        self.shipped_policy = controller_policy(cluster, role, self.queue_name)
        self.lock = threading.RLock()
        self.moto = Moto()
        self._server = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        try:
            self.moto.start()
            self._server = Server(lambda call, request: routing.answer(self, call, request))
            self.url = self._server.url
            self.reset()
        except BaseException:
            self.stop()
            raise
        return self

    @property
    def serving(self):
        return self._server is not None

    def stop(self):
        if self._server:
            self._server.stop()
            self._server = None
        self.moto.stop()

    def reset(self, types=None, catalog=None):
        """A freshly seeded account at the same URL, with new ids. The arguments hold until the next reset."""
        with self.lock:
            self.calls = []
            self.forbid = set()
            self.policy = self.shipped_policy
            self.denials = {}  # its keys say what the shipped policy has refused
            self.throttling = self._throttling
            self.visibility_delay = 0.0
            self.ignore_client_token = False
            self.on_fleet = None
            self.faults, self.drops = defaultdict(list), Counter()
            self.throttle, self._pager = Throttle(), Pager()
            self.catalog = Catalog(self._pager, types or self._types, catalog or self._catalog)
            self.images = Images(self._pager)
            self.templates = Templates(self._pager)
            self.placement_groups = PlacementGroups(self)
            self.reservations = CapacityReservations(self, self._pager)
            self.machines = Instances(self._pager)
            self.zonal_shifts = ZonalShifts(self)
            self.fleets = Fleets(self)
            self.quotas, self.cni = Quotas(self.machines), Cni(self)
            self._addresses = {}
            self.seed()

    def seed(self):
        """Empties moto, then creates what an EKS cluster comes with."""
        self.moto.reset()
        ec2, iam, sqs = (self.moto.client(service) for service in ("ec2", "iam", "sqs"))
        self.vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = {}
        for index, zone in enumerate(ZONES):
            made = ec2.create_subnet(VpcId=self.vpc, AvailabilityZone=zone, CidrBlock=f"10.0.{index * 32}.0/19")
            self.subnets[zone] = made["Subnet"]["SubnetId"]
        group = ec2.create_security_group(VpcId=self.vpc, GroupName=f"{self.cluster_name}-nodes", Description="nodes")
        self.security_group = group["GroupId"]
        discovery = tag_list({"karpenter.sh/discovery": self.discovery})
        ec2.create_tags(Resources=[*self.subnets.values(), self.security_group], Tags=discovery)
        trust = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
        document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
        self.role_arn = iam.create_role(RoleName=self.role, AssumeRolePolicyDocument=document)["Role"]["Arn"]
        self.joining = Joining(self)
        sqs.create_queue(QueueName=self.queue_name, Attributes={"MessageRetentionPeriod": "300"})
        self.queue_url = f"{self.url}/{ACCOUNT}/{self.queue_name}"
        self.cluster = {
            "name": self.cluster_name,
            "arn": f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{self.cluster_name}",
            "status": "ACTIVE",
            "accessConfig": {"authenticationMode": "API_AND_CONFIG_MAP"},
            "version": KUBERNETES_VERSION,
            # Our own port, so that whoever does connect to it reaches nothing else.
            "endpoint": self.url.replace("http:", "https:"),
            "certificateAuthority": {"data": base64.b64encode(CERTIFICATE).decode()},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.96.0.0/16", "ipFamily": "ipv4"},
            "resourcesVpcConfig": {"vpcId": self.vpc, "subnetIds": list(self.subnets.values())},
        }

    def handle(self, action, params):
        """The result of an admitted call other than CreateFleet, or None if it is moto's to answer."""
        return routing.handle(self, action, params)

    # Reaching it

    def env(self):
        return environment(self.url)

    def client(self, service):
        """A boto3 client that never retries, and that `forbid` binds but no policy. `moto.client` goes unrecorded."""
        return self.moto.clients.get(service, self.url)

    # Setting the scene

    def set_capacity(self, count, type="*", zone="*", capacity_type="*", code="InsufficientInstanceCapacity"):
        """Each matching offering launches `count` more instances (None: any number). A later rule wins."""
        with self.lock:
            self.fleets.set_capacity(count, (type, zone, capacity_type), code)

    def set_quota(self, vcpus, capacity_type="on-demand", group=STANDARD):
        """Caps the vCPUs of a group's running instances of a capacity type (None: no cap)."""
        self.quotas.limits[group, capacity_type] = vcpus

    def set_price(self, price, type, zone="*", capacity_type="on-demand"):
        with self.lock:
            for offering in self.catalog.prices:
                if all(map(like, offering, (type, zone, capacity_type))):
                    self.catalog.prices[offering] = price

    def withdraw(self, type, zone):
        """Stops offering a type in a zone."""
        with self.lock:
            self.catalog.zones[type].remove(zone)

    def set_rate(self, action, burst, refill):
        self.throttle.limits[action] = burst, refill

    def set_page_size(self, size):
        self._pager.size = size

    def set_free_addresses(self, subnet, count):
        with self.lock:
            self._addresses[subnet] = count + self.machines.addresses_used[subnet] + self.cni.held(subnet)

    def free_addresses(self, subnet):
        total = self._addresses.get(subnet, self.moto.subnets()[subnet]["AvailableIpAddressCount"])
        return total - self.machines.addresses_used[subnet] - self.cni.held(subnet)

    def publish_image(self, family="al2023", version=None):
        """A newer release of "al2023" or "bottlerocket". Returns its image ids by (architecture, variant)."""
        with self.lock:
            return self.images.publish(family, version)

    def add_image(self, name, architecture="x86_64", tags=None):
        """An image of the account's own, newer than all before it."""
        with self.lock:
            return self.images.add(name, architecture, tags=dict(tags or {}))

    def add_instance_profile(self, name):
        """An instance profile that holds the node role."""
        iam = self.moto.client("iam")
        iam.create_instance_profile(InstanceProfileName=name)
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=self.role)
        return name

    def create_instance(self, tags, type="m5.large", zone=ZONES[0], capacity_type="on-demand", user_data="", age=0):
        """An instance that no fleet call made: foreign or an orphan, as its tags decide."""
        with self.lock:
            return self.machines.launch(
                age=age,
                type=type,
                zone=zone,
                capacity_type=capacity_type,
                price=self.catalog.prices.get((type, zone, capacity_type), 0.0),
                tags=dict(tags),
                image=self.add_image("unmanaged", architectures(type)[-1]),
                user_data=user_data,
                subnet=self.subnets[zone],
            )

    # Faults

    def fail_next(self, action, code, times=1, in_reply=False):
        """Refuses the next calls. With `in_reply`, CreateFleet answers 200 with the code for every override."""
        with self.lock:
            self.faults[_qualified(action)] += [(code, in_reply)] * times

    def drop_next_reply(self, action="ec2:CreateFleet", times=1):
        """The next accepted calls take effect, and then the connection closes without a reply."""
        with self.lock:
            self.drops[_qualified(action)] += times

    def terminate(self, instance_id):
        self.update_instance(instance_id, state="terminated")

    def update_instance(self, instance_id, **changes):
        """For example state="stopped", or impaired_since=time.time()."""
        with self.lock:
            self.machines.update(instance_id, **changes)

    def interrupt(self, kind, instance_id, **detail):
        """Queues an event: spot, rebalance, state-change, capacity-reservation or scheduled-change."""
        event = events.event(kind, instance_id, **detail)
        self.send_message(json.dumps(event))
        return event

    def send_message(self, body):
        self.moto.client("sqs").send_message(QueueUrl=self.queue_url, MessageBody=body)

    # Judging

    def instances(self, state=None):
        """The truth, in order of launch, whatever the API shows yet."""
        with self.lock:
            return [instance for instance in self.machines.by_id.values() if state in (None, instance.state)]

    def launch_templates(self):
        with self.lock:
            return list(self.templates.by_id.values())

    def spec(self, type):
        return specs()[type]

    def price(self, type, zone=ZONES[0], capacity_type="on-demand"):
        return self.catalog.prices[type, zone, capacity_type]

    def queued(self):
        """The number of messages not yet deleted."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        counts = self.moto.client("sqs").get_queue_attributes(QueueUrl=self.queue_url, AttributeNames=names)
        return sum(map(int, counts["Attributes"].values()))

    def calls_to(self, action):
        return [call for call in self.calls if call.action == _qualified(action)]

    @property
    def mistakes(self):
        """Overrides that could never launch, and calls that the shipped policy refused. tidepack may survive both."""
        return [*self.fleets.mistakes, *self.denials]

    def denied(self, policy_document):
        """A line for each distinct permission that a recorded call needed and the policy does not give."""
        document = json.loads(policy_document) if isinstance(policy_document, str) else policy_document
        lines = (
            need.describe(call.action)
            for call in list(self.calls)
            for need in call.needs
            if not policy.allows(document, need)
        )
        return list(dict.fromkeys(lines))


def _qualified(action):
    return action if ":" in action else f"ec2:{action}"
