"""What a pack worker does before it plans a batch."""

from msgspec.structs import replace

from benchmarks.workloads import pod
from tidepack.model.records import Kind
from tidepack.planning.capacity.offerings import Offerings
from tidepack.ports.store import Change
from tidepack.stages.provisioning.pack import pack
from tidepack.stages.provisioning.warm_up import warm_up


def test_warming_up_changes_nothing_and_spares_the_first_batch_building_the_offerings(rig, monkeypatch):
    [batch], worker = rig.close(pod("web", "1")), rig.worker()
    with worker.view.current() as state:
        warm_up(worker, state)
    assert rig.store.read(worker.view.epoch, 0).position == worker.view.position
    monkeypatch.delattr(Offerings, "__init__")
    assert "1 pod → 1 node" in pack(worker, batch)


def test_a_batch_that_changed_since_the_last_read_is_packed_all_the_same_and_only_once(rig):
    [batch], workers = rig.close(pod("web", "1")), (rig.worker(), rig.worker())
    for worker in workers:
        with worker.view.current() as state:
            found = state.batches[batch]
    assert workers[0].apply([Change(Kind.BATCH, batch, found, replace(found, conflicts=1))]) == [True]
    assert "1 pod → 1 node" in pack(workers[0], batch)
    assert pack(workers[1], batch) == ""
    assert len(rig.state.claims) == 1
