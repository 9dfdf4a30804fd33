import inspect

import pytest

from tidepack.stages.tasks import QUEUES, Task


@pytest.mark.parametrize("task", Task)
def test_its_stage_resolves_and_takes_what_the_task_carries(task):
    arguments = ["context", "name"] if task.spec.argument else ["context"]
    inspect.signature(task.stage).bind(*arguments)
    assert task.spec.queue in QUEUES
    assert not (task.spec.period and task.spec.argument), "beat sends no argument"
