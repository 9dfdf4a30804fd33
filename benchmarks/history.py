"""`python -m benchmarks.history`: the memory that Redis needs for a full history, and for one pool's full bill.

Both are filled with copies of what tidepack records in a simulation of config/scenario.yaml.
"""

import math
import tempfile
from itertools import cycle

from msgspec.structs import replace

from benchmarks.scenarios.runs import ROOT
from tests.harness.redis_server import RedisServer
from tidepack.adapters.redis.history import RedisHistory
from tidepack.manifests.files.catalog import read_catalog
from tidepack.model.base import digest
from tidepack.model.history import MAX_ENTRIES, RESOLUTIONS
from tidepack.simulation.reader import read_scenario
from tidepack.simulation.run import Simulation
from tidepack.stages.settings import PipelineSettings
from tidepack_workers import wiring
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import Settings


def recorded():
    """The run's entries, and one period of the bill that covers the whole run."""
    scenario = read_scenario(str(ROOT / "config/scenario.yaml")).scenario
    simulation = Simulation(scenario, read_catalog(None), PipelineSettings())
    simulation.run()
    history = simulation.autoscaler.context.store.history
    found = list(history.entries(0, math.inf)), history.periods(RESOLUTIONS[-1])[0]
    simulation.clock.close()
    return found


def fill_entries(history, entries):
    copies = zip(range(MAX_ENTRIES), cycle(entries))
    history.record([replace(entry, id=digest(number), time=entry.time + number) for number, entry in copies])


def fill_bill(history, period):
    for number in range(max(resolution.periods for resolution in RESOLUTIONS)):
        copy = replace(period, start=period.start + number, end=period.start + number + 1)
        history.extend_bill(history.bill_end(), dict.fromkeys(RESOLUTIONS, copy))


def main():
    configure_logging("critical")
    entries, period = recorded()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
        history = RedisHistory(wiring.keyspace(Settings(redis_url=redis.url)))
        fill_entries(history, entries)
        fill_bill(history, period)
        print(f"Redis {redis.client.info()['redis_version']}, by MEMORY USAGE")
        for name, pattern in ((f"{MAX_ENTRIES:,} entries", "*:history:*"), ("One pool's bill", "*:bill:*")):
            used = sum(redis.client.memory_usage(key, samples=0) for key in redis.client.keys(pattern))
            print(f"{name}: {used / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
