from tests.chaos.schedules import Schedule, chaotic_system, run


def test_a_short_set_of_schedules_does_no_harm(tmp_path, aws):
    schedules = [
        Schedule(1, ["kill -9 after launch", "Redis restart with no data"], ["kill -9 after terminate"]),
        Schedule(2, ["tasks dropped, doubled and reordered", "EC2 times out after accepting"], ["kill -9 of watcher"]),
    ]
    with chaotic_system(tmp_path, aws) as system:
        for schedule in schedules:
            assert run(system, schedule).problems == [], schedule
