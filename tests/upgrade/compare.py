"""Says what a program written against an older surface would miss in a newer one. Additions are allowed."""

_TYPES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", int: "a number", float: "a number"}
_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_RULES = ("type", "pattern", "format", "const")


def shape(value, path):
    """Facts about a JSON value: each key that it has, and the type of each that is not null."""
    facts = {f"{path} exists"}
    if value is not None:
        facts.add(f"{path} is {_TYPES[type(value)]}")
    if isinstance(value, dict):
        facts.update(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    elif isinstance(value, list):
        facts.update(*(shape(item, f"{path}[]") for item in value))
    return facts


def empty_lists(facts):
    """The lists of which no item was seen, so that nothing is known of their items' keys."""
    lists = {fact.removesuffix(" is a list") for fact in facts if fact.endswith(" is a list")}
    return sorted(path for path in lists if f"{path}[] exists" not in facts)


def narrowings(old, new, path):
    """Yields each way in which the JSON schema `new` refuses, drops or reinterprets what `old` took."""
    if isinstance(old, bool) or isinstance(new, bool):
        if old is not False and new not in (True, {}, old):
            yield f"{path} takes less than it did"
        return
    if old.get("default") != new.get("default"):
        yield f"{path}: the default was {old.get('default')!r} and is {new.get('default')!r}"
    if "anyOf" in new:
        for choice in old.get("anyOf", [_without_default(old)]):
            if all(any(narrowings(choice, other, path)) for other in new["anyOf"]):
                yield f"{path} no longer takes {choice}"
        return
    tighter = [key for key in _RULES if key in new and new[key] != old.get(key)]
    tighter += [key for key in _FLOORS if key in new and (key not in old or new[key] > old[key])]
    tighter += [key for key in _CEILINGS if key in new and (key not in old or new[key] < old[key])]
    if "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
        tighter.append("enum")
    yield from (f"{path}: {key} was {old.get(key)!r} and is {new[key]!r}" for key in tighter)
    if old.get("x-kubernetes-preserve-unknown-fields") and not new.get("x-kubernetes-preserve-unknown-fields"):
        yield f"{path} no longer keeps unknown fields"
    yield from (
        f"{path}.{name} is now required" for name in new.get("required", ()) if name not in old.get("required", ())
    )
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from narrowings(field, new["properties"][name], f"{path}.{name}")
        elif field is not False:
            yield f"{path}.{name} is gone"
    for key in ("items", "additionalProperties"):
        if key in new:
            yield from narrowings(old.get(key, {}), new[key], f"{path}[]")


def _without_default(schema):
    return {key: value for key, value in schema.items() if key != "default"}
