"""`python -m tests.chaos`: many schedules, a few to each fresh cluster."""

import argparse
import shutil
import sys
import tempfile

from tests.chaos import faults
from tests.chaos.schedules import COVERING_SEEDS, chaotic_system, draw, run
from tests.harness.ec2 import StrictAws

_SCHEDULES_A_CLUSTER = 5
_RECOVERY_SECONDS = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument(
        "--count", type=int, default=COVERING_SEEDS, help="by default, enough for every fault to strike"
    )
    arguments = parser.parse_args()
    seeds, failed, recoveries = list(range(arguments.first, arguments.first + arguments.count)), 0, []
    with StrictAws() as aws:
        while seeds:
            aws.reset()
            directory, broken = tempfile.mkdtemp(prefix="tidepack-chaos-"), False
            sentinel = seeds[0] % 25 == 20
            with chaotic_system(directory, aws, sentinel=sentinel) as system:
                while seeds and not broken:
                    schedule = draw(seeds.pop(0), sentinel=sentinel)
                    schedule.up.extend([faults.FAILOVER] * (sentinel and schedule.seed % 25 == 20))
                    problems, recovery = run(system, schedule)
                    problems += [f"recovery took over {_RECOVERY_SECONDS} s"] * (recovery > _RECOVERY_SECONDS)
                    recoveries.append(recovery)
                    broken = bool(problems)
                    phases = {"up": schedule.up, "drift": schedule.drift, "down": schedule.down}
                    told = "; ".join(f"{phase}: {', '.join(names)}" for phase, names in phases.items() if names)
                    print(
                        f"{schedule.seed:3} {'FAIL' if broken else 'ok  '} {recovery:4.1f} s  {told}",
                        *problems[:5],
                        sep="\n      ",
                        flush=True,
                    )
                    if (schedule.seed + 1) % _SCHEDULES_A_CLUSTER == 0:
                        break
            failed += broken
            if broken:
                print(f"      the logs are in {directory}", flush=True)
            else:
                shutil.rmtree(directory)
    passed = f"{len(recoveries) - failed} of {len(recoveries)} schedules passed"
    print(f"{passed}; the slowest recovery took {max(recoveries):.1f} s")
    return bool(failed)


sys.exit(main())
