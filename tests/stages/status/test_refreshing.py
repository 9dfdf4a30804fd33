from benchmarks.workloads import node_class
from tidepack.model.base import InputError
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task


def test_a_changed_price_file_is_taken_at_once_and_a_broken_one_changes_nothing(rig, monkeypatch):
    def broken():
        raise InputError("prices.csv: line 2: name is empty")

    monkeypatch.setattr(rig.context.cloud, "price_overrides", lambda: "discounts")
    assert rig.call(Task.REFRESH) == "the catalog has 3 types"
    assert rig.call(Task.REFRESH) == ""

    monkeypatch.setattr(rig.context.cloud, "price_overrides", broken)
    assert rig.call(Task.REFRESH) == ""
    assert (rig.state.catalog.overrides, rig.counted(Metric.CLOUD_ERRORS, "Catalog")) == ("discounts", 1)


def test_a_new_class_is_stored_before_the_others_are_resolved_again(rig, monkeypatch):
    resolve, stored_by_then = rig.context.cloud.resolve, {}

    def watched(found):
        stored_by_then[found.name] = set(rig.state.resolved)
        return resolve(found)

    monkeypatch.setattr(rig.context.cloud, "resolve", watched)
    rig.load(node_class() | {"metadata": {"name": "new"}})
    assert rig.call(Task.REFRESH) == "node class new was resolved"
    assert stored_by_then == {"new": {"default"}, "default": {"default", "new"}}
