"""The cloud port, with answers that can be wrong."""

from tidepack.model.instances import TerminateOutcome, TerminateResult


class FaultyCloud:
    """Each answer passes through a function that a test can swap. `terminating` is told before an instance ends."""

    def __init__(self, cloud, terminating):
        self._cloud, self._terminating = cloud, terminating
        self.listed = self.looked_up = lambda instance: instance
        self.resolved = lambda resolved: resolved
        self.untagged = set()  # without the cluster's tags, an instance can only be looked up by its id

    def __getattr__(self, name):
        return getattr(self._cloud, name)

    def instances(self, **filters):
        tagged = (found for found in self._cloud.instances(**filters) if found.id not in self.untagged)
        return list(filter(None, map(self.listed, tagged)))

    def lookup(self, *ids):
        return {name: found and self.looked_up(found) for name, found in self._cloud.lookup(*ids).items()}

    def resolve(self, node_class, **options):
        return self.resolved(self._cloud.resolve(node_class, **options))

    def terminate(self, *ids):
        ours = [name for name in ids if name not in self.untagged]
        for name in ours:
            self._terminating(name)
        return dict.fromkeys(ids, TerminateResult(TerminateOutcome.NOT_OURS)) | self._cloud.terminate(*ours)
