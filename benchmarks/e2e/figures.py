import statistics


def percentiles(values):
    cuts = statistics.quantiles(values, n=100, method="inclusive") if len(values) > 1 else list(values) * 99
    return f"p50 {cuts[49]:6.2f}  p90 {cuts[89]:6.2f}  p99 {cuts[98]:6.2f} s"


def print_stages(confirmations):
    """From the confirmations, as `tidepack events -o json` prints them."""
    for stage in ("window", "pack", "launch", "boot", "bind"):
        if seconds := [c["stageSeconds"][stage] for c in confirmations if stage in c["stageSeconds"]]:
            print(f"    {stage:7}{percentiles(seconds)}")
    print(f"    {'total':7}{percentiles([c['latencySeconds'] for c in confirmations])}")
