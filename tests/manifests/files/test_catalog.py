import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.manifests.reading import refusal
from tidepack.manifests.files.catalog import (
    make_catalog,
    read_catalog,
    read_prices,
    shipped_prices,
    with_prices,
    write_catalog,
)
from tidepack.model.catalog import InstanceType

ZONES = ("us-east-1a", "us-east-1b")
HEADER = "name,arch,vcpus,memory_mib,enis,ips_per_eni,zones,on_demand_price,spot_price\n"
CLEAN = HEADER + "m5.large,amd64,2,8192,3,10,us-east-1a us-east-1b,0.096,\n"
ZONAL = CLEAN.replace("spot_price", "spot_price,zonal_spot_prices").replace("0.096,", "0.096,0.04,{}")
EUROPEAN = CLEAN.replace(",", ";").replace("0.096", "0,096")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "types.csv"

    def read(text, encoding="utf-8", reader=read_catalog):
        path.write_bytes(text.encode(encoding))
        return reader(str(path))

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("8192", '"8,192"').replace("0.096", "$0.096"), "utf-8"),
        (CLEAN.replace(",2,8192,", ",2.000,8192.000,"), "utf-8"),
        (CLEAN.replace("0.096,", "0.096"), "utf-8"),
        (CLEAN.replace("memory_mib", "Memory MiB").replace("amd64", "x86_64"), "utf-8"),
        (f"Our prices\n\n{CLEAN},,,,,,,,\n{CLEAN}", "utf-8"),
        ("sep=;\n" + EUROPEAN.replace("8192", "8.192"), "utf-8"),
    ],
)
def test_a_spreadsheets_catalog_reads_like_a_clean_one(read, text, encoding):
    assert read(text, encoding).types == (
        InstanceType("m5.large", "amd64", 2, 8192, 3, 10, ZONES, on_demand_price=0.096),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header line"),
        (HEADER, "it lists no instance type"),
        (CLEAN.replace("8192", "8.192"), "line 2: memory_mib: '8.192' is not a whole number"),
        (CLEAN.replace(",2,", ",0,"), "line 2: vcpus must be above 0"),
        (CLEAN.replace(",2,", ",99999,"), "line 2: vcpus: 99999 is more than the limit of 10,000"),
        (CLEAN.replace("0.096", "€0.096"), "line 2: on_demand_price: '€0.096' is not a price in dollars"),
        (CLEAN.replace("0.096", ""), "no instance type has both a zone and a price"),
        (CLEAN.replace("us-east-1b", "soon"), "m5.large: zones: 'soon' is not a zone of us-east-1"),
        (CLEAN.replace("spot_price", "spot_prices"), "line 1: unknown column spot_prices; did you mean spot_price?"),
        (CLEAN.replace("spot_price", "gpus").replace("0.096,", "0.096,1"), "line 2: gpus needs a gpu_manufacturer"),
        (CLEAN + "m5.xlarge,amd64,4,16384,4,15,us-east-1a", "line 3: 'm5.xlarge' has fewer cells"),
        (CLEAN.replace("0.096,", '0.096,"'), "the row of 'm5.large' has an unclosed quote"),
        (CLEAN + CLEAN.replace("0.096", "0.1"), "line 4: m5.large is listed twice"),
        (
            CLEAN.replace("spot_price", "zone_ids").replace("0.096,", "0.096,use1-az6"),
            "line 2: zone_ids: 'use1-az6' is",
        ),
        (ZONAL.format("0.03"), "line 2: zonal_spot_prices: '0.03' is not a pair such as us-east-1a=0.035"),
        (ZONAL.format("us-east-1a=low"), "line 2: zonal_spot_prices: 'low' is not a price"),
        (ZONAL.format("us-east-1f=0.03"), "line 2: zonal_spot_prices: us-east-1f is not among this row's zones"),
        (ZONAL.format("us-east-1a=0.03 us-east-1a=0.02"), "us-east-1a is listed twice"),
        (ZONAL.replace("zonal_spot_prices", "more_resources").format("cpu=9"), "'cpu' is not an extended resource"),
        (ZONAL.replace("zonal_spot_prices", "more_labels").format("tier=a/b"), "'a/b' cannot be a label value"),
        pytest.param(CLEAN + "\n" * 20_000, "limit of 20,000 lines", id="long"),
    ],
)
def test_refusals(read, text, message):
    assert message in refusal(read, text)


def test_a_price_file(read):
    assert read("name,spot_price\nM5.large,0.03\n", reader=read_prices) == {"m5.large": (None, 0.03)}
    assert "listed twice" in refusal(read, "name,spot_price\na,1\na,2\n", "utf-8", read_prices)


@pytest.mark.parametrize(
    "cell", ["us-east-1a=0.03 us-east-1b=0.04", '"US-EAST-1A=0,03, us-east-1b=$0,04"', "us-east-1a=.03;us-east-1b=.04"]
)
def test_zonal_spot_prices_go_before_the_one_for_all_zones(read, cell):
    assert read(ZONAL.format(cell)).types[0].spot_prices == {"us-east-1a": 0.03, "us-east-1b": 0.04}


def test_a_price_file_overrides_only_the_zones_that_it_names(read):
    [kind] = read(ZONAL.format("")).types
    overrides = read("name,zonal_spot_prices\nm5.large,us-east-1b=0.01 us-east-1f=0.02\n", reader=read_prices)
    assert with_prices(kind, overrides).spot_prices == {"us-east-1a": 0.04, "us-east-1b": 0.01}


def test_the_shipped_prices_agree_with_the_sample_catalog():
    sample = {kind.name: kind.on_demand_price for kind in read_catalog(None).types}
    assert {name: shipped_prices()[name] for name in sample} == pytest.approx(sample, rel=0.001)


prices, sizes = st.floats(1e-6, 999), st.integers(1, 10**8)
instance_types = st.builds(
    InstanceType,
    name=st.sampled_from(["c5.large", "m7i-flex.xlarge", "u-6tb1.metal"]),
    arch=st.sampled_from(["amd64", "arm64"]),
    vcpus=st.integers(1, 2000),
    memory_mib=sizes,
    enis=st.integers(1, 80),
    ips_per_eni=st.integers(1, 64),
    zones=st.just(ZONES),
    threads_per_core=st.integers(1, 2),
    gpus=st.integers(0, 8),
    gpu_manufacturer=st.just("nvidia"),
    local_nvme_gb=sizes,
    on_demand_price=prices,
    spot_prices=st.dictionaries(st.sampled_from(ZONES), prices) | prices.map(lambda p: dict.fromkeys(ZONES, p)),
    more_labels=st.dictionaries(st.just("example.com/Tier"), st.sampled_from(["", "Fast"])),
    more_resources=st.dictionaries(st.sampled_from(["example.com/fpga", "aws.amazon.com/neuron"]), st.integers(1, 8)),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(instance_types, min_size=1, max_size=3, unique_by=lambda kind: kind.name))
def test_a_written_catalog_reads_back(read, types):
    assert read(write_catalog(make_catalog(types))) == make_catalog(types)
