"""Schemas as hubs write them, and as they should not."""

import pytest

from agentlog import limits
from agentlog.hubs.arguments import ArgumentChecker

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


def argument_problems(schema, arguments):
    return ArgumentChecker().problems(schema, arguments)


def of(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (of({"pattern": r"^\p{L}+$"}), "订单", "7"),
        (of({"pattern": r"^([0-9a-f]{4}:){7}\d{1,99999999}$"}), "abcd:" * 7 + "1", "abcd:1"),
        (of({"$ref": "#/$defs/id"}, **{"$defs": {"id": {"type": "integer"}}}), 7, "7"),
        (of({"items": [{"type": "integer"}]}, **{"$schema": DRAFT_7}), [7], ["7"]),
        (of({"$ref": "#"}, **{"$schema": DRAFT_7}), {"x": {}}, {"x": 7}),
        (of({"patternProperties": {r"^\p{L}+$": {}}, "additionalProperties": False}), {"订单": 1}, {"7": 1}),
        (of({"uniqueItems": True}), [1, True, [0], [False], {"a": 1}], [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]),
        (of({"uniqueItems": True}), [{"n": n} for n in range(5000)], [{"n": n % 4999} for n in range(5000)]),
    ],
)
def test_arguments_are_checked_in_the_schemas_own_dialect(schema, good, bad):
    assert argument_problems(schema, {"x": good}) is None
    assert argument_problems(schema, {"x": bad}).startswith("$.x")


FAN = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
BACKTRACKS, NEARLY = "^(a|aa)+$", "a" * 100 + "!"


@pytest.mark.parametrize(
    "schema",
    [
        of({"pattern": BACKTRACKS}),
        of({"pattern": "(([)]{400}){400}){400,}"}),
        of({"$schema": DRAFT_7, "pattern": BACKTRACKS}),
        {"patternProperties": {BACKTRACKS: {}}},
        {"additionalProperties": False, "patternProperties": {BACKTRACKS: {}}},
        {"unevaluatedProperties": False, "patternProperties": {BACKTRACKS: {}}},
        {"$schema": DRAFT_2019, "unevaluatedProperties": False, "patternProperties": {BACKTRACKS: {}}},
        of({"$ref": "#/$defs/0"}, **{"$defs": FAN}),
        {"unevaluatedProperties": False, "$ref": "#/$defs/0", "$defs": FAN},
    ],
)
def test_a_schema_that_would_take_for_ever_is_given_up(schema, monkeypatch):
    monkeypatch.setattr(limits, "VALIDATION_SECONDS", 0.02)
    checker = ArgumentChecker()
    assert "takes too long" in checker.problems(schema, {"x": NEARLY, NEARLY: 1})
    assert "left no time" in checker.problems(schema, {})


def test_a_ref_that_goes_round_in_a_circle_refuses_the_call():
    assert "cannot be applied" in argument_problems({"$ref": "#"}, {})
