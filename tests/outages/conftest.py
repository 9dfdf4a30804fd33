import pytest

pytest.register_assert_rewrite(
    "tests.outages.arrivals", "tests.outages.money", "tests.outages.stalls", "tests.outages.workloads_go_down"
)
