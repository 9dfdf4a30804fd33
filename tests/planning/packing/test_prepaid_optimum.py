"""Plans under reservations and commitments, against a search of every partition and every choice of offerings."""

import random
from collections import Counter
from functools import cache
from itertools import combinations
from operator import le

import pytest

from benchmarks import catalogs, workloads
from benchmarks.workloads import HOST, ZONE, ZONES, deployment, pod_rule
from tests.planning import support
from tests.planning.packing import reference
from tests.planning.prepaid import ID, fields, instances, planned, reservation, savings_plan
from tests.planning.support import CAPACITY, POOL, TYPE
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.catalog import Offering
from tidepack.planning.capacity.billing import bill
from tidepack.planning.capacity.prepaid import PAID_SHARE
from tidepack.planning.capacity.terms import NODE_TIE_BREAK
from tidepack.planning.packing import covered

TYPES = [t for t in catalogs.broad(spot=True).types if t.arch == "amd64" and 2 <= t.vcpus <= 16 and t.zones == ZONES]
ROOMY = [t for t in TYPES if t.vcpus == 8 and t.memory_mib >= 16_000]
SEEDS = range(18)


class Case:
    """Up to five pods and four types in two zones, with some running nodes that use the commitments too."""

    def __init__(self, seed):
        rng, zones = random.Random(seed), ZONES[:2]
        types = [*rng.sample(TYPES, 3), rng.choice(ROOMY)]
        self.catalog, names = make_catalog(list({t.name: t for t in types}.values())), [t.name for t in types]
        capacity = ("reserved", "on-demand", "spot") if seed % 3 == 0 else ("reserved", "on-demand")
        pool = support.pool("general", workloads.requirement(ZONE, *zones), types=(), capacity=capacity)
        self.objects = [pool, workloads.node_class()]
        for number, replicas in enumerate(rng.choice(((1, 1, 1, 1), (2, 2, 1), (3, 2)))):
            rules = {"nodeSelector": {ZONE: rng.choice(zones)}} if rng.random() < 0.2 else {}
            if rng.random() < 0.2:
                rules["affinity"] = pod_rule("podAntiAffinity", {"app": f"app-{number}"}, HOST)
            size = f"{rng.randrange(200, 5000, 100)}m", f"{rng.randrange(256, 9000, 64)}Mi"
            self.objects.append(deployment(f"app-{number}", replicas, *size, **rules))
        rates = {name.partition(".")[0]: rng.uniform(0.5, 0.9) for name in names}
        offers = [
            reservation(rng.choice(names), rng.randint(1, 2), "cr-1", rng.choice(zones)),
            reservation(rng.choice(names), 1, "cr-2", rng.choice(zones)),
            instances(rng.choice(names), 1, rng.choice(zones)),
            instances(rng.choice(names), rng.randint(1, 3)),
            savings_plan(rng.uniform(0.05, 0.4), dict([rng.choice(sorted(rates.items()))]), order=2),
            savings_plan(rng.uniform(0.05, 0.6), rng.choice((rates, None))),
        ]
        self.paid = rng.sample(offers, rng.randint(1, 3))
        running = rng.choices(types, k=rng.choice((0, 0, 1, 2)))
        self.running = [Offering(t.name, zones[0], "on-demand", t.on_demand_price) for t in running]
        nodes = [support.full_node(f"old-{n}", labels={TYPE: t.name, POOL: "general"}) for n, t in enumerate(running)]
        self.plan = planned([*self.objects, *nodes], *self.paid, catalog=self.catalog)
        assert not self.plan.refused

    def added(self, nodes):
        commitments = fields(self.paid)["commitments"]
        before, after = (bill([*self.running, *more], commitments, self.catalog) for more in ((), nodes))
        return after.uncovered - before.uncovered

    def optimum(self):
        """The least that is added to the bill, and by how much the planner's tie-breaks may miss it."""
        offers, pods = reference.read_offers(self.objects, self.catalog), reference.read_pods(self.objects)
        options = [(offer, offer.labels[CAPACITY], offer.price, "") for offer in offers]
        sizes = {found.id: found.size for found in fields(self.paid)["capacity_reservations"]}
        for found in fields(self.paid)["capacity_reservations"]:
            alike = next(o for o in offers if (o.name, o.labels[ZONE]) == (found.instance_type, found.zone))
            options.append((alike, "reserved", 0, found.id))

        @cache
        def purchases(left):
            if not left:
                return {()}
            found = set()
            for others in (others for size in range(len(left)) for others in combinations(left[1:], size)):
                holding = [n for n, option in enumerate(options) if holds(option[0], (left[0], *others))]
                rests = purchases(tuple(pod for pod in left[1:] if pod not in others)) if holding else ()
                found.update(tuple(sorted((number, *rest))) for number in holding for rest in rests)
            return found

        costs = []
        for bought in ([options[number] for number in numbers] for numbers in purchases(tuple(pods))):
            if all(count <= sizes[name] for name, count in Counter(o[3] for o in bought if o[3]).items()):
                cost = self.added([Offering(o.name, o.labels[ZONE], kind, price) for o, kind, price, _ in bought])
                listed = sum(max(option[0].price, self._price(option[0].name)) for option in bought)
                costs.append((round(cost, 9), NODE_TIE_BREAK * len(bought) + PAID_SHARE * listed))
        return min(costs)

    def _price(self, name):
        return next(t.on_demand_price for t in self.catalog.types if t.name == name)

    def check_the_plan(self):
        assert self.plan.billed_cost == pytest.approx(self.added([node.offering for node in self.plan.nodes]), abs=1e-9)
        used = Counter(node.target.labels.get(ID) for node in self.plan.nodes)
        assert all(used[found.id] <= found.size for found in fields(self.paid)["capacity_reservations"])


def holds(offer, pods):
    groups = Counter(pod.group for pod in pods)
    return (
        all(map(le, map(sum, zip(*(pod.size for pod in pods), strict=True)), offer.room))
        and all(offer.labels[key] == value for pod in pods for key, value in pod.selector)
        and all(groups[pod.group] <= pod.cap for pod in pods if pod.group)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_plan_and_its_bound_are_the_optimum_and_the_bound_holds_without_the_exact_search(seed, monkeypatch):
    case = Case(seed)
    best, tie_breaks = case.optimum()
    case.check_the_plan()
    assert best - 1e-6 <= case.plan.billed_cost <= best + tie_breaks
    assert case.plan.billed_bound == pytest.approx(best, abs=1e-6)
    assert case.plan.lower_bound <= case.plan.cost + 1e-6

    monkeypatch.setattr(covered, "has_few_subsets", lambda count: False)
    rough = Case(seed)
    rough.check_the_plan()
    assert rough.plan.billed_bound - 1e-6 <= best <= rough.plan.billed_cost + 1e-6
