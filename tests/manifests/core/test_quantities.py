import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.manifests.reading import GI, refusal
from tidepack.manifests.common import duration
from tidepack.model.base import InputError
from tidepack.model.resources import UNLIMITED, format_amount, parse_amount

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        *(("cpu", q, 500) for q in ("500m", ".5", "+0.5", 0.5, "5e-1", "500000u", "500000000n")),
        ("cpu", "5.", 5000),
        ("cpu", "0.1m", 1),
        ("cpu", "1.1", 1100),
        ("cpu", "-0", 0),
        *(("memory", q, 129_000_000) for q in ("129M", "129e6", "129E+6", "129000k", 129_000_000)),
        ("memory", "1.5Gi", 3 * GI // 2),
        ("memory", "1E3", 1000),
        ("memory", "400m", 1),
        ("memory", "1288490188800m", 1_288_490_189),
        ("memory", "1E", UNLIMITED),
        ("memory", "1e999999999", UNLIMITED),
        ("memory", "1e-999999999", 1),
    ],
)
def test_amounts(resource, quantity, amount):
    assert parse_amount(resource, quantity) == amount


@pytest.mark.parametrize("text", ["", "1K", "1GB", "1gi", "1 Gi", "1,5", "1e", "1e3Ki", "0x10", "nan", "٣", "9" * 5000])
def test_what_is_no_quantity(text):
    assert "is not a quantity" in refusal(parse_amount, "memory", text)


@seeded
@given(st.integers(0, 10**6), st.sampled_from([("m", Fraction(1, 1000)), ("", 1), ("M", 10**6), ("Gi", GI)]))
def test_a_decimal_is_exact_and_rounds_up(thousandths, unit):
    text = f"{thousandths // 1000}.{thousandths % 1000:03}{unit[0]}"
    assert parse_amount("memory", text) == math.ceil(Fraction(thousandths, 1000) * unit[1])


@seeded
@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi", "pods", "hourlyCost"]), st.integers(0, UNLIMITED))
def test_a_formatted_amount_reads_back(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("Never", None), ("720h0m0s", 2_592_000), ("1.5m", 90), (".5h", 1800), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "1d", "-5s", "1h 30m", "never", "h", "1..5s"])
def test_what_is_no_duration(text):
    assert "is not a duration" in refusal(duration, text)


@seeded
@given(st.integers(0, 10**5), st.integers(0, 99), st.integers(0, 99))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds):
    assert duration(f"{hours}h{minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds


@seeded
@given(st.text("0123456789.+-eEKMGihmsn ", max_size=10), st.sampled_from([duration, lambda q: parse_amount("cpu", q)]))
def test_any_text_is_an_amount_or_an_input_error(text, read):
    try:
        amount = read(text)
    except InputError as error:
        assert repr(text.strip())[1:-1] in str(error)
    else:
        assert amount >= 0
