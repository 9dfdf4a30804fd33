"""The VPC CNI on each instance, as its documents describe it: it takes addresses step by step until it has enough."""

from dataclasses import dataclass

from tests.harness.ec2.catalog import specs


def launch_prefixes(template):
    return sum(interface.get("Ipv4PrefixCount", 0) for interface in template.get("NetworkInterfaces", []))


@dataclass
class Pool:
    enis: list  # how many secondary addresses or prefixes each has
    size: int  # the addresses in one of those

    @property
    def for_pods(self):
        return sum(self.enis) * self.size


class Cni:
    def __init__(self, aws):
        self._aws = aws
        self.env = {}  # of the aws-node container
        self._pools = {}  # by instance

    def held(self, subnet):
        """The addresses that live instances have besides their primary one."""
        instances = ((self._aws.machines.by_id[name], pool) for name, pool in self._pools.items())
        live = (pool for instance, pool in instances if instance.subnet == subnet and instance.state != "terminated")
        return sum(pool.for_pods + len(pool.enis) - 1 for pool in live)

    def launched(self, instance):
        if prefixes := launch_prefixes(instance.template):
            self._pools[instance.id] = Pool([prefixes], 16)

    def run_pods(self, instance_id, pods):
        """Returns how many of so many pods get an address. The others would stay in ContainerCreating."""
        with self._aws.lock:
            if self._aws.cluster["kubernetesNetworkConfig"]["ipFamily"] == "ipv6":
                return pods
            instance = self._aws.machines.by_id[instance_id]
            network = specs()[instance.type]["NetworkInfo"]
            size = 16 if self.env.get("ENABLE_PREFIX_DELEGATION") == "true" else 1
            pool, slots = self._pools.setdefault(instance_id, Pool([0], size)), network["Ipv4AddressesPerInterface"] - 1
            while self._is_low(pool, pods, slots):
                free = self._aws.free_addresses(instance.subnet)
                if pool.enis[-1] < slots and free >= pool.size:
                    pool.enis[-1] += 1
                    continue
                first = slots if pool.size == 1 and not self._by_addresses else 1
                if len(pool.enis) == network["MaximumNetworkInterfaces"] or free < 1 + first * pool.size:
                    break
                pool.enis.append(first)
            return min(pods, pool.for_pods)

    @property
    def _by_addresses(self):
        return "WARM_IP_TARGET" in self.env or "MINIMUM_IP_TARGET" in self.env

    def _is_low(self, pool, pods, slots):
        def setting(name, default):
            return int(self.env.get(name, default))

        spare = pool.for_pods - pods
        if self._by_addresses:
            return spare < setting("WARM_IP_TARGET", 0) or pool.for_pods < setting("MINIMUM_IP_TARGET", 0)
        if pool.size == 16:
            return spare < 16 * setting("WARM_PREFIX_TARGET", 1)
        return spare < slots * setting("WARM_ENI_TARGET", 1)
