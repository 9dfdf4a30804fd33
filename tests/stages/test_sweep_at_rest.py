from tests.stages.test_recovery import WEB
from tidepack.stages.tasks import Task


def test_the_sweep_sends_the_batcher_only_while_it_has_something_to_look_at(rig):
    def sent():
        rig.queue.waiting.clear()
        rig.call(Task.SWEEP)
        return [message.task for message in rig.queue.waiting]

    rig.load(WEB)
    assert Task.BATCH in sent()

    rig.run(2)
    rig.sweep()
    assert rig.state.claims and not rig.state.assignments
    assert sent() == []
