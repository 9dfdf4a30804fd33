"""`make chaos` can fail."""

from tests.chaos import faults
from tests.chaos.schedules import Schedule, chaotic_system, run
from tests.harness.process import wait_for


def test_the_harness_fails_without_the_sweep_without_idempotency_and_when_a_service_goes_down(tmp_path, aws):
    with chaotic_system(tmp_path, aws) as system:
        with faults.wire(system, "no-sweep"), faults.wire(system, "drop") as dropped:
            stalled = run(system, Schedule(3, [], []), patience=15, await_start=False)
            assert not dropped.exists()
        assert "running pods" in stalled.problems[0]

        aws.ignore_client_token = True
        aws.drop_next_reply()
        system.await_pods(len(system.judge.pods()))  # the sweep is back, and finds the dropped task
        assert any("the attempt for" in problem for problem in system.judge.harm())

        # Deletions that the test does not announce are held against tidepack.
        availability = system.availability
        watch = availability.watch(system.api)
        try:
            assert watch.synced.wait(60) and availability.problems == []
            system.api.delete("/api/v1/namespaces/default/pods", labelSelector="app in (s3-tolerant, s3-slow)")
            wait_for(lambda: len(availability.problems) >= 6, 60, "the judge of availability to object")
        finally:
            watch.stop()
        for app, rule in (("s3-tolerant", "its PDB"), ("s3-slow", "no PDB")):
            assert any(f"{app} had 2 of 4" in found and rule in found for found in availability.problems)
