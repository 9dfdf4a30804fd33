"""One function for each kind of scenario. Each takes a seed, and the same seed gives the same scenario."""

from benchmarks import workloads
from benchmarks.scenarios.builder import (
    DO_NOT_DISRUPT,
    HOUR,
    MINUTE,
    WARM_UP_SECONDS,
    Builder,
    curve,
    reference,
    set_pod_times,
)

RISE_AND_FALL = curve((0.1, 0.4), (0.3, 1), (0.5, 1), (0.75, 0.35))
_LEVELS_BY_HOUR = {0: 0.45, 2: 0.25, 6: 0.25, 9: 0.85, 12: 1, 14: 0.85, 17: 0.8, 20: 0.95, 24: 0.45}
DAY_AND_NIGHT = curve(*((hour / 24, level) for hour, level in _LEVELS_BY_HOUR.items()))


def services(seed):
    build = Builder("services", seed, 40 * MINUTE)
    web = build.services(450)
    build.autoscale(web, RISE_AND_FALL)
    build.roll_out(web, 0.3)
    return build.scenario("Services whose load rises, holds and falls, with rollouts and PDBs.")


def jobs(seed):
    build = Builder("jobs", seed, 45 * MINUTE)
    build.job_waves(6, 80)
    return build.scenario("Waves of Jobs that must not be disrupted, with long-tailed run times.")


def steady(seed):
    build = Builder("steady", seed, HOUR)
    build.services(600)
    return build.scenario("Services under a constant load.", warm_up=15 * MINUTE)


def mixed(seed):
    build = Builder("mixed", seed, 40 * MINUTE)
    web = build.services(300)
    build.autoscale(web, RISE_AND_FALL)
    build.roll_out(web, 0.2)
    build.job_waves(5, 30)
    return build.scenario("Services and waves of Jobs that must not be disrupted, in one pool.")


def day(seed, pods=100, hours=24):
    build = Builder("day", seed, hours * HOUR)
    web = build.services(pods)
    build.autoscale(web, DAY_AND_NIGHT, period=15 * MINUTE, noise=0.02)
    for service in build.rng.sample(web, len(web) // 2):
        build.at(build.rng.uniform(9, 18) / 24 * build.seconds, restart=reference(service))
    for number in range(max(pods // 40, 1)):
        start, size = build.rng.uniform(1, 4) / 24 * build.seconds, build.size(2000, 4000)
        seconds = build.run_time(build.seconds / 36, 0.5)
        build.run_job(start, f"nightly-{number}", size, seconds, pods=3, annotations=DO_NOT_DISRUPT)
    return build.scenario("A day from midnight to midnight, with rollouts in office hours and Jobs at night.")


def spot(seed):
    build = Builder("spot", seed, 40 * MINUTE)
    build.autoscale(build.services(400), curve((0.1, 0.7), (0.4, 1), (0.6, 1), (0.9, 0.6)))
    build.objects = workloads.on_spot(build.objects)
    for _ in range(4):
        build.at(build.moment(), interrupt=build.rng.choice((1, 1, 1, 3)))  # EC2 sometimes takes several at once
    return build.scenario("Services on spot capacity, with interruptions.")


def cronjobs(seed):
    build = Builder("cronjobs", seed, HOUR)
    build.services(150)
    for number in range(14):
        period, pods = build.rng.choice((5, 5, 10, 15, 15, 30)) * MINUTE, build.rng.choice((1, 1, 2, 4, 8))
        size, usual = build.size(500, 1000, 2000, 4000), period * build.rng.uniform(0.1, 0.4)
        # Most schedules are written as */N, so their runs start together.
        first = period if build.rng.random() < 0.6 else build.rng.randrange(MINUTE, period, MINUTE)
        options = {"pods": pods, "app": f"cron-{number}", "annotations": DO_NOT_DISRUPT if number % 2 else None}
        for moment in range(first, build.seconds, period):
            build.run_job(moment, f"cron-{number}-{moment // MINUTE}", size, build.run_time(usual, 0.2), **options)
    return build.scenario("CronJobs beside a few constant services. Half of them must not be disrupted.")


def stateful(seed):
    build = Builder("stateful", seed, 45 * MINUTE)
    build.autoscale(build.services(250), RISE_AND_FALL)
    build.objects.append(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "gp3"},
            "provisioner": "ebs.csi.aws.com",
            "volumeBindingMode": "WaitForFirstConsumer",
        }
    )
    claim = {
        "storageClassName": "gp3",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "50Gi"}},
    }
    stores = []
    for number in range(8):
        own, replicas = {"app": f"store-{number}"}, build.rng.choice((3, 3, 5, 6))
        rules = {"topologySpreadConstraints": [workloads.spread(own)]}
        if number % 2:
            rules["affinity"] = workloads.pod_rule("podAntiAffinity", own, workloads.HOST)
        store = workloads.deployment(own["app"], replicas, *build.size(1000, 2000, 4000), **rules)
        store["kind"] = "StatefulSet"
        store["spec"]["podManagementPolicy"] = "Parallel"
        store["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
        set_pod_times(store, start=30, stop=15)
        build.objects.append(store)
        build.protect(store, 1)
        stores.append(store)
    build.autoscale(stores[:3], curve((0.1, 1), (0.3, 2), (0.5, 2), (0.7, 1)), period=5 * MINUTE, noise=0)
    build.roll_out(stores, 0.25)
    return build.scenario("StatefulSets with zonal volumes and PDBs, beside services that rise and fall.")


def slow(seed):
    build = Builder("slow", seed, 45 * MINUTE)
    web = build.services(250)
    for service in build.rng.sample(web, len(web) * 2 // 3):
        set_pod_times(service, start=build.rng.choice((60, 120, 180, 300)), stop=build.rng.choice((15, 30, 60)))
    build.autoscale(web, RISE_AND_FALL, period=90)
    build.roll_out(web, 0.2)
    return build.scenario("Services that rise and fall, most of whose pods take one to five minutes to become ready.")


def trickle(seed):
    build = Builder("trickle", seed, 45 * MINUTE)
    build.services(60)
    for number, moment in enumerate(build.arrivals(20, WARM_UP_SECONDS)):
        name, size = f"single-{number}", build.size(250, 500, 500, 1000, 2000)
        if build.rng.random() < 0.3:
            build.run_job(moment, name, size, build.run_time(5 * MINUTE))
        else:  # such as a preview environment or a notebook
            build.at(moment, apply=workloads.deployment(name, 1, *size))
            build.at(moment + build.run_time(40 * MINUTE), delete=name)
    return build.scenario("Single pods that arrive about every 20 seconds, and stay for minutes or hours.")


def flapping(seed):
    build = Builder("flapping", seed, 40 * MINUTE)
    build.services(200)
    for number in range(4):
        name, low = f"flapping-{number}", build.rng.randint(4, 12)
        high, half_period = round(low * build.rng.uniform(2, 4)), build.rng.uniform(1.5, 6) * MINUTE
        build.objects.append(workloads.deployment(name, low, *build.size(500, 1000, 2000)))
        moment = WARM_UP_SECONDS
        while moment < build.seconds:
            for level in (high, low):
                moment += half_period * build.rng.uniform(0.7, 1.3)
                build.at(moment, scale=name, replicas=round(level * build.rng.uniform(0.85, 1.15)))
    return build.scenario("Four services whose autoscalers swing every few minutes, beside constant ones.")


KINDS = {
    kind.__name__: kind
    for kind in (services, jobs, steady, mixed, day, spot, cronjobs, stateful, slow, trickle, flapping)
}
