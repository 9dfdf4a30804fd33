"""Evaluates an IAM identity policy."""

from tests.harness.ec2.listing import like

COMPARISONS = {
    "StringEquals": str.__eq__,
    "StringEqualsIgnoreCase": lambda value, wanted: value.lower() == wanted.lower(),
    "StringLike": like,
    "ArnEquals": like,
    "ArnLike": like,
    "Bool": str.__eq__,
}


def allows(document, need):
    """A need with no resource is for something that does not exist: any Allow of its action will do."""
    effects = {s["Effect"] for s in _many(document["Statement"]) if _applies(s, need)}
    return "Allow" in effects and ("Deny" not in effects or not need.resource)


def _many(value):
    return value if isinstance(value, list) else [value]


def _strings(value):
    values = [str(item).lower() if isinstance(item, bool) else item for item in _many(value)]
    if not all(isinstance(item, str) and "${" not in item for item in values):
        raise ValueError(f"resolve the variables and intrinsic functions in {value!r} first")
    return values


def _covers(statement, element, value, fold=str):
    negated = element not in statement
    patterns = _strings(statement[f"Not{element}" if negated else element])
    return any(like(fold(value), fold(pattern)) for pattern in patterns) != negated


def _applies(statement, need):
    if not _covers(statement, "Action", need.action, str.lower):
        return False
    if not need.resource:
        return True
    context = {key.lower(): value for key, value in need.context.items()}
    return _covers(statement, "Resource", need.resource) and all(
        _holds(operator, context.get(key.lower()), _strings(wanted))
        for operator, tests in statement.get("Condition", {}).items()
        for key, wanted in tests.items()
    )


def _holds(operator, actual, wanted):
    if operator == "Null":
        return str(actual is None).lower() in wanted
    quantifier, _, name = operator.rpartition(":")
    negated = "Not" in name
    compare = COMPARISONS.get(name.removesuffix("IfExists").replace("Not", ""))
    if compare is None or quantifier not in ("", "ForAllValues", "ForAnyValue"):
        raise ValueError(f"the condition operator {operator} is not supported")
    if actual is None:
        return name.endswith("IfExists") or quantifier == "ForAllValues" or (negated and not quantifier)
    results = [any(compare(value, each) for each in wanted) != negated for value in _many(actual)]
    return all(results) if quantifier == "ForAllValues" else any(results)
