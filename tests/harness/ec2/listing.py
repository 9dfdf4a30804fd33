"""What the Describe calls share: filters, pages and tags."""

import base64
import functools
import json
import re

from tests.harness.ec2.wire import AwsError


@functools.lru_cache(maxsize=4096)
def _pattern(text):
    return re.compile(re.escape(text).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)


def like(value, pattern):
    """AWS's wildcards: * and ?, but no character classes."""
    return _pattern(pattern).fullmatch(value) is not None


def select(items, params, fields, tags=None):
    """Applies Filters: all must hold, each by any of its values. `fields` maps a name to a getter."""
    items = list(items)
    filters = params.get("Filters", [])
    if sum(len(entry.get("Values", [])) for entry in filters) > 200:
        raise AwsError("FilterLimitExceeded", "A call takes at most 200 filter values")
    for entry in filters:
        getter, patterns = _getter(entry.get("Name", ""), fields, tags), entry.get("Values", [])
        items = [item for item in items if any(like(v, p) for v in _strings(getter(item)) for p in patterns)]
    return items


def _getter(name, fields, tags):
    if tags and name.startswith("tag:"):
        return lambda item: tags(item).get(name[4:])
    if tags and name == "tag-key":
        return lambda item: list(tags(item))
    if name not in fields:
        raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid, or unknown to this test double")
    return fields[name]


def _strings(value):
    if isinstance(value, bool):
        return [str(value).lower()]
    return [] if value is None else value if isinstance(value, list) else [str(value)]


class Pager:
    """`size` shortens every page, as AWS may, whatever MaxResults asks for."""

    size = None

    def page(self, name, items, params, key, render, most=1000, least=5):
        wanted = params.get("MaxResults", most)
        if not least <= wanted <= most:
            raise AwsError("InvalidParameterValue", f"MaxResults must be from {least} to {most}")
        items = sorted(items, key=key)
        if token := params.get("NextToken"):
            # The token names the last item given, so a change between pages skips nothing.
            try:
                last = json.loads(base64.b64decode(token))["after"]
            except (ValueError, KeyError, TypeError):
                raise AwsError("InvalidPaginationToken", "The token is not valid") from None
            items = [item for item in items if key(item) > last]
        size = min(wanted, self.size or wanted)
        result = {name: [render(item) for item in items[:size]]}
        if len(items) > size:
            result["NextToken"] = base64.b64encode(json.dumps({"after": key(items[size - 1])}).encode()).decode()
        return result


def tag_dict(tags):
    return {tag.get("Key", ""): tag.get("Value", "") for tag in tags or []}


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tags_for(holder, resource_type):
    """The tags that a request's or a template's TagSpecifications give to one kind of resource."""
    entries = (entry for entry in holder.get("TagSpecifications", []) if entry.get("ResourceType") == resource_type)
    return tag_dict([tag for entry in entries for tag in entry.get("Tags", [])])


def check_tags(tags, existing=()):
    new = tag_dict(tags)
    if len(new) < len(tags):
        raise AwsError("InvalidParameterValue", "A tag key is given twice")
    for key, value in new.items():
        if not 0 < len(key) <= 127 or len(value) > 256 or key.lower().startswith("aws:"):
            raise AwsError("InvalidParameterValue", f"Tag '{key}' is empty, too long or has the reserved prefix aws:")
    if len({key for key in (*new, *existing) if not key.startswith("aws:")}) > 50:
        raise AwsError("TagLimitExceeded", "A resource takes at most 50 tags")


def check_tag_specifications(holder, allowed):
    kinds = [entry.get("ResourceType") for entry in holder.get("TagSpecifications", [])]
    for kind, entry in zip(kinds, holder.get("TagSpecifications", []), strict=True):
        if kind not in allowed or kinds.count(kind) > 1:
            raise AwsError("InvalidParameterValue", f"'{kind}' is given twice or cannot be tagged by this call")
        if not entry.get("Tags"):
            raise AwsError("InvalidParameterValue", f"The tag specification for '{kind}' has no tags")
        check_tags(entry["Tags"])
