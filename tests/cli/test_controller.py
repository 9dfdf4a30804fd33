"""The small profile's process. tests/sandbox runs it on a real control plane."""

import threading

from tidepack.stages.tasks import Task
from tidepack_workers import controller
from tidepack_workers.settings import Settings


def test_a_busy_queue_holds_up_no_other():
    pool, release, done = controller.QueuePool(1), threading.Event(), {task: threading.Event() for task in Task}

    def work(task):
        if task is Task.DISRUPT:
            release.wait(60)
        done[task].set()

    for task in (Task.DISRUPT, Task.ACCOUNT, Task.PACK, Task.BIND):
        pool.on_apply(work, (task,), {}, callback=lambda result: None)
    assert done[Task.PACK].wait(60) and done[Task.BIND].wait(60)
    assert not done[Task.ACCOUNT].is_set()  # it shares the scan's queue
    release.set()
    assert done[Task.ACCOUNT].wait(60)
    pool.on_stop()


def test_the_probes_file_is_touched_only_while_every_part_is_well(tmp_path, monkeypatch):
    file, now = tmp_path / "heartbeat", [0]
    monkeypatch.setattr(controller, "monotonic", lambda: now[0])
    health = controller.Health(Settings(heartbeat_file=str(file)))

    def touched(*parts):
        file.unlink(missing_ok=True)
        for part in parts:
            health.alive(part)
        return file.exists()

    assert not touched("beat", "worker")
    assert touched("watcher")  # the last part to start does not wait for the worker's next heartbeat
    assert not touched("watcher", "beat")
    now[0] = 60
    assert not touched("watcher", "worker")
    assert touched("beat", "worker")
