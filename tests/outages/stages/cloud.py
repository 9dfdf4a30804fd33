"""The cloud port, with answers that can be wrong."""


class FaultyCloud:
    """Each answer passes through a function that a test can swap. `terminating` is told before an instance ends."""

    def __init__(self, cloud, terminating):
        self._cloud, self._terminating = cloud, terminating
        self.listed = self.looked_up = lambda instance: instance
        self.resolved = lambda resolved: resolved

    def __getattr__(self, name):
        return getattr(self._cloud, name)

    def instances(self, **filters):
        return list(filter(None, map(self.listed, self._cloud.instances(**filters))))

    def lookup(self, instance_id):
        found = self._cloud.lookup(instance_id)
        return found and self.looked_up(found)

    def resolve(self, node_class, **options):
        return self.resolved(self._cloud.resolve(node_class, **options))

    def terminate(self, instance_id):
        self._terminating(instance_id)
        return self._cloud.terminate(instance_id)
