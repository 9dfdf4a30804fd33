"""The parts from which the scenarios are made."""

import math
import random

import numpy as np

from benchmarks import workloads
from tidepack.simulation.scenario import START_SECONDS, STOP_SECONDS, Event, Scenario, Timings

MINUTE, HOUR = 60, 3600
WARM_UP_SECONDS = 3 * MINUTE
QUIET_SECONDS = 3 * MINUTE  # the end has no event, so that a pod that is pending then is not just new
# Closer to EKS than the defaults, which are the sandbox's.
TIMINGS = Timings(boot_seconds=35, node_ready_seconds=10, shutdown_seconds=30, pod_start_seconds=8, pod_stop_seconds=5)
DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}
_HPA_TOLERANCE = 0.1


def curve(*points):
    """A load that goes in straight lines through the points, each a share of the time and a share of the peak."""
    times, levels = zip(*points, strict=True)
    return lambda share: float(np.interp(share, times, levels))


class Builder:
    """Collects one scenario. It starts with one on-demand pool and three DaemonSets."""

    def __init__(self, kind, seed, seconds):
        self.rng, self.seconds = random.Random(f"{kind} {seed}"), seconds
        self.objects, self.events = workloads.base(), []

    def scenario(self, description, warm_up=WARM_UP_SECONDS):
        last = self.seconds - QUIET_SECONDS
        events = tuple(sorted((event for event in self.events if event.at < last), key=lambda event: event.at))
        return Scenario(self.seconds, warm_up, description, tuple(self.objects), events, timings=TIMINGS)

    def at(self, moment, **action):
        self.events.append(Event(round(moment, 1), **action))

    def moment(self):
        """Any time between the warm-up and the quiet end."""
        return self.rng.uniform(WARM_UP_SECONDS, self.seconds - QUIET_SECONDS)

    def arrivals(self, mean_gap, start=0):
        """The moments of a Poisson process."""
        while (start := start + self.rng.expovariate(1 / mean_gap)) < self.seconds:
            yield start

    def run_time(self, median, sigma=0.9):
        """Most runs are short, and a few last ten times as long."""
        return max(round(self.rng.lognormvariate(math.log(median), sigma)), 5)

    def size(self, *millicores):
        """Requests of one of these CPU sizes, with 1 to 8 GiB for each CPU."""
        cpu = self.rng.choice(millicores)
        return f"{cpu}m", f"{round(cpu * self.rng.choice((1, 2, 2, 3, 4, 4, 8)) * 1.024)}Mi"

    def services(self, pods):
        """Adds Deployments that have this many pods at their peak, and returns them. One in three has a PDB."""
        made = [found for found in workloads.services(pods, self.rng.random()) if found["kind"] == "Deployment"]
        self.objects += made
        for service in made:
            if self.rng.random() < 1 / 3:
                self.protect(service, self.rng.choice((1, "25%", "25%")))
        return made

    def protect(self, workload, max_unavailable):
        spec = {"maxUnavailable": max_unavailable, "selector": workload["spec"]["selector"]}
        metadata = {"name": workload["metadata"]["name"], "namespace": "default"}
        self.objects.append(
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
        )

    def autoscale(self, services, load, *, period=MINUTE, noise=0.04):
        """Resizes each as a HorizontalPodAutoscaler would, a little out of step with the others."""
        for service in services:
            peak, lag = service["spec"]["replicas"], self.rng.uniform(-0.03, 0.03)
            least = min(peak, 2)
            current = service["spec"]["replicas"] = max(math.ceil(peak * load(0)), least)
            for moment in range(WARM_UP_SECONDS + self.rng.randrange(period), int(self.seconds), period):
                needed = peak * load(moment / self.seconds + lag) * self.rng.gauss(1, noise)
                wanted = max(math.ceil(needed), least)
                if wanted != current and abs(needed / current - 1) > _HPA_TOLERANCE:
                    current = wanted
                    self.at(moment, scale=reference(service), replicas=wanted)

    def roll_out(self, services, share):
        """Restarts that share of them, each once."""
        for service in self.rng.sample(services, round(len(services) * share)):
            self.at(self.moment(), restart=reference(service))

    def run_job(self, moment, name, size, seconds, *, pods=1, app=None, annotations=None):
        template = workloads.template(app or name, *size, restartPolicy="Never")
        template["metadata"]["annotations"] = annotations or {}
        spec = {"parallelism": pods, "completions": pods, "template": template}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
        self.at(moment, run=job, seconds=seconds)

    def job_waves(self, waves, pods, until=0.7):
        """Waves of about that many one-pod Jobs that must not be disrupted. Three teams take turns."""
        teams = [([self.size(1000, 2000, 3000, 4000) for _ in range(3)], median) for median in (90, 180, 300)]
        self.rng.shuffle(teams)
        for wave in range(waves):
            team, start = wave % len(teams), (wave + self.rng.random() / 2) / waves * until * self.seconds
            sizes, median = teams[team]
            for number in range(round(pods * self.rng.uniform(0.5, 1.5))):
                self.run_job(
                    WARM_UP_SECONDS + start + self.rng.uniform(0, 20),
                    f"wave-{wave}-{number}",
                    self.rng.choice(sizes),
                    self.run_time(median),
                    app=f"team-{team}",
                    annotations=DO_NOT_DISRUPT,
                )


def reference(workload):
    """How an event names it."""
    name = workload["metadata"]["name"]
    return name if workload["kind"] == "Deployment" else f"{workload['kind']}/{name}"


def set_pod_times(workload, start, stop):
    annotations = {START_SECONDS: str(start), STOP_SECONDS: str(stop)}
    workload["spec"]["template"]["metadata"]["annotations"] = annotations
    workload["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = stop + 10
