"""Writes the `settings` part of the chart's schema from the settings model. `make schema` runs this."""

import json
import re
from pathlib import Path

from pydantic.alias_generators import to_camel

from tidepack_workers.settings import Settings

SCHEMA = Path(__file__).parents[2] / "helm/tidepack/values.schema.json"
_BLOCK = re.compile(r'^    "settings": \{\n.*?^    \},\n', re.MULTILINE | re.DOTALL)
_PORT = {"type": "integer", "minimum": 1, "maximum": 65535}
# The templates read these themselves, so they must have their real types.
_READ_BY_TEMPLATES = {
    "metricsPort": _PORT,
    "flowerPort": _PORT,
    "dryRun": {"type": "boolean"},
    "deletionCosts": {"type": "boolean"},
    "surge": {"type": "boolean"},
}
# tidepack also reads these from text, and Helm's --set makes text of every fraction.
_AS_TEXT = {
    "number": r"^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$",
    "integer": r"^[-+]?[0-9]+$",
    "boolean": r"^([Tt]rue|[Ff]alse|yes|no|on|off|0|1)$",
}


def _rule(field):
    if field.get("writeOnly"):  # a password would end up in a ConfigMap
        return False
    if "enum" in field:
        return {"enum": field["enum"]}
    rule = {key: value for key, value in field.items() if key not in ("title", "description", "default")}
    if pattern := _AS_TEXT.get(rule.get("type")):
        rule |= {"type": [rule["type"], "string"], "pattern": pattern}
    return rule


def generated(text):
    """The schema's text, with its `settings` part written afresh."""
    fields = Settings.model_json_schema()["properties"]
    rules = {to_camel(name): _rule(field) for name, field in fields.items()} | _READ_BY_TEMPLATES
    # tidepack reads snake_case too. The templates do not, and would grant no permission for deletion_costs.
    snake_case = [name for name in fields if "_" in name and rules[to_camel(name)] and name != "deletion_costs"]
    lines = [
        '"$comment": "Written by `make schema`.",',
        '"type": "object",',
        '"additionalProperties": false,',
        '"required": ["clusterName"],',
        f'"patternProperties": {json.dumps({"^(" + "|".join(sorted(snake_case)) + ")$": True})},',
        '"properties": {',
        ",\n      ".join(f'  "{name}": {json.dumps(rule)}' for name, rule in sorted(rules.items())),
        "}",
    ]
    block = '    "settings": {\n' + "".join(f"      {line}\n" for line in lines) + "    },\n"
    written, count = _BLOCK.subn(lambda _: block, text)
    assert count == 1, "the schema has no `settings` part at its usual indent"
    return written


if __name__ == "__main__":
    SCHEMA.write_text(generated(SCHEMA.read_text()))
