import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.manifests.reading import refusal
from tidepack.manifests.files.documents import MAX_BYTES, parse, read_objects, read_text
from tidepack.model.base import InputError

seeded = settings(derandomize=True, database=None, deadline=None)
A, B = ({"kind": "Pod", "metadata": {"name": name}} for name in ("é", "b"))
DUMP = {"apiVersion": "v1", "items": [A, B], "kind": "List", "metadata": {}}
TWO = "kind: Pod\nmetadata:\n  name: é\n---\nkind: Pod\nmetadata:\n  name: b\n"


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        (tmp_path / "in").write_bytes(content.encode(encoding))
        return [document for _, document in read_objects([str(tmp_path / "in")])]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        TWO,
        TWO.replace("\n", "\r\n"),
        f"---\n# Source: chart/empty.yaml\n---\n{TWO}...\n---\n",
        TWO.replace("---\n", "---\n\ufeff"),
        yaml.safe_dump(DUMP),
        yaml.safe_dump(DUMP, default_flow_style=True),
        json.dumps(DUMP, indent="\t"),
        json.dumps([A, B]),
        json.dumps(DUMP)[:-1] + ",\n}",
        f"{json.dumps(A)}\n{json.dumps(B)}\n",
        f"{json.dumps(A)}\n---\n{json.dumps(B)}\n",
        json.dumps(DUMP | {"items": [A]}) + json.dumps(DUMP | {"items": [B]}),
        json.dumps({"kind": "PodList", "items": [{"metadata": A["metadata"]}, {"metadata": B["metadata"]}]}),
    ],
)
def test_every_form_gives_the_same_objects(read, text, encoding):
    assert read(text, encoding) == [A, B]


def test_an_empty_list_is_no_error(read):
    assert read('{"apiVersion": "v1", "items": [], "kind": "List"}') == []


def test_scalars_stay_as_written_and_nulls_go():
    text = "a: 1.10\nb: 010\nc: no\nd: 2026-01-31\ne: ~\nf: 'null'\ng: !!int x\nnull: [1e3, null]"
    assert parse(text) == [
        {"a": "1.10", "b": "010", "c": "no", "d": "2026-01-31", "f": "null", "g": "x", "null": ["1e3"]}
    ]
    assert parse('{"a": 1.10, "b": null, "c": true}') == [{"a": "1.10", "c": True}]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    text = "a: &a {x: 1, y: 1, z: 1}\nb: &b {y: 2, w: 2}\nc: {x: 3, <<: [*a, *b], z: null}"
    assert parse(text)[0]["c"] == {"x": "3", "y": "1", "w": "2"}


def test_a_key_repeated_with_its_value_is_read():
    assert parse("app: web\napp: web") == parse('{"app": "web", "app": "web"}') == [{"app": "web"}]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no Kubernetes object"),
        ("replicaCount: 3\n", "holds no Kubernetes object"),
        ("hello", "expected a Kubernetes object, found 'hello'"),
        (TWO.replace("---\n", ""), "the key 'metadata' is given twice, with different values; is a --- missing"),
        ("a:\n  cpu: 1\n  cpu: 2\n", "line 3: the key 'cpu' is given twice"),
        ('\n{"cpu": 1, "cpu": 2}', "line 2: the key 'cpu' is given twice"),
        (json.dumps(DUMP)[:-1] + ', "items": [1]}', "the key 'items' is given twice"),
        (json.dumps(DUMP)[:70], "the file ends too early"),
        (json.dumps(DUMP)[:-1], "the file ends too early"),
        ('{"items": [\n{"kind": "Pod"}\n{"kind": "Pod"}], "kind": "List"}', "line 2, column 16: not valid JSON"),
        (yaml.safe_dump(DUMP).partition("kind: List")[0], "is the file cut short?"),
        ("kind: List\nitem: [a]", "unknown field item"),
        ("a: {{ .Values.a }}", "line 1: a key must be plain text; run `helm template`"),
        ("a:\n\tb: c", "indent with spaces"),
        ("a:\n\u00a0\u00a0b: c", "line 2: the line is not indented with spaces"),
        ("a:\u00a0b\nc: d", "line 2: not valid YAML: mapping values are not allowed in this context; replace the no-"),
        ("a: \x00", "not valid YAML"),
        ('{"a": "\\ud800"}', "half of a surrogate pair"),
        ("a: &a [*a]", "the alias *a comes before the end of its anchor"),
        ("<<: text", "merges maps only"),
        pytest.param(BOMB, "limit of 2,000,000 values", id="bomb"),
        pytest.param(CHAIN, "limit of 100", id="nested-by-aliases"),
        pytest.param("[" * 100_000, "limit of 100", id="brackets"),
        pytest.param('{"a":' * 100_000, "limit of 100", id="braces"),
    ],
)
def test_refusals(read, tmp_path, text, message):
    found = refusal(read, text)
    assert found.startswith(f"{tmp_path / 'in'}: ")
    assert message in found


@pytest.mark.parametrize("key", ['"a"', "a"])
def test_the_depth_limit_is_the_same_in_json_and_yaml(key):
    def nested(depth):
        return f"{{{key}: " * depth + "1" + "}" * depth

    assert len(parse(nested(100))) == 1
    assert "limit of 100" in refusal(parse, nested(101))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big", "wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    assert refusal(read_text, tmp_path / "big") == "larger than the limit of 4,096 MiB"


def test_another_encoding_is_refused(read):
    assert "save it as UTF-8" in refusal(read, TWO, "cp1252")


def test_a_folder_is_searched_but_for_hidden_files(tmp_path):
    files = {"a.YML": A, "sub/b.json": B, ".git/c.yaml": A, "notes.txt": A}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "empty.yaml").touch()
    assert list(read_objects([str(tmp_path)])) == [(f"{tmp_path}/a.YML", A), (f"{tmp_path}/sub/b.json", B)]


texts = st.text("ab1 :#-'\"\n{[*&é", max_size=6)
values = st.recursive(texts, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3))


@seeded
@given(st.dictionaries(texts, values, max_size=3), st.booleans())
def test_a_document_reads_back_from_yaml_and_json(document, flow):
    assert parse("---\n" + yaml.safe_dump(document, default_flow_style=flow)) == [document]
    assert parse(json.dumps(document)) == [document]


PIECES = [*"{}[]:,\"'\n\t -?|>#", "a", "&a ", "*a ", "<<: ", "!!set ", "---\n", "null", '{"items":[', '{"kind":"Pod"}']


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_documents_or_an_error_with_a_line(text):
    try:
        json.dumps(parse(text))
    except InputError as error:
        assert "line " in str(error)
