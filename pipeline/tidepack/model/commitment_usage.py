"""What commitments did to the bill over some time."""

from collections.abc import Mapping

from tidepack.model.base import Value


class CommitmentUsage(Value, frozen=True):
    """In dollars."""

    covered: float = 0  # the list price that was not charged
    committed: dict[str, float] = {}  # by commitment
    unused: dict[str, float] = {}

    def scaled(self, share: float) -> "CommitmentUsage":
        committed, unused = ({name: n * share for name, n in part.items()} for part in (self.committed, self.unused))
        return CommitmentUsage(self.covered * share, committed, unused)

    def __add__(self, other: "CommitmentUsage") -> "CommitmentUsage":
        if not other.committed:
            return self
        committed, unused = _added(self.committed, other.committed), _added(self.unused, other.unused)
        return CommitmentUsage(self.covered + other.covered, committed, unused)


NO_USAGE = CommitmentUsage()


def _added(one: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    return {name: one.get(name, 0) + other.get(name, 0) for name in {**one, **other}}
