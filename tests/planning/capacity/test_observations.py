"""What one node has shown holds for the types of its size."""

from msgspec.structs import replace

from tests.planning.support import SAMPLE, M, S
from tidepack.model.nodeclasses import Observation, default_node_class
from tidepack.model.observations import Observations, shortfalls
from tidepack.model.resources import CPU, MEMORY, MIB, STORAGE

CLASS = replace(default_node_class("default"), launch_hash="now")
TYPES = {kind.name: kind for kind in SAMPLE.types}
SAME_SIZE = "m6i.large"


def estimate(name):
    return Observations(CLASS).machine(TYPES[name], "", 0)


def seen(name, launch_hash="now", **less):
    found = estimate(name)
    offered = {resource: amount - less.get(resource, 0) for resource, amount in found.allocatable.items()}
    return {name: Observation(found.capacity[MEMORY] - less.get(MEMORY, 0), 0, shortfalls(found, offered), launch_hash)}


def missing(observed, name):
    found = Observations(replace(CLASS, observed=observed)).machine(TYPES[name], "", 0).allocatable
    return {r: amount - found[r] for r, amount in estimate(name).allocatable.items() if amount != found[r]}


def test_a_shortfall_reaches_the_types_that_have_as_much_of_that_resource():
    less = {CPU: 300, MEMORY: 500 * MIB, STORAGE: 70 * MIB}
    observed = seen(S, **less)
    assert missing(observed, S) == missing(observed, SAME_SIZE) == less
    assert missing(observed, M) == {STORAGE: 70 * MIB}


def test_one_small_node_does_not_shrink_other_types_once_one_of_them_was_whole():
    observed = seen(S, **{STORAGE: MIB}) | seen(SAME_SIZE)
    assert (missing(observed, S), missing(observed, M)) == ({STORAGE: MIB}, {})


def test_a_change_to_the_node_class_ends_a_shortfall():
    assert missing(seen(S, "earlier", **{STORAGE: MIB}), S) == {}
