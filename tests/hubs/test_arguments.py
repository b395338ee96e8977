"""Schemas as hubs write them, and as they should not."""

import pytest

from app import hub_limits
from app.engine.hubs.arguments import argument_problems

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def of(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (of({"pattern": r"^\p{L}+$"}), "订单", "7"),
        (of({"$ref": "#/$defs/id"}, **{"$defs": {"id": {"type": "integer"}}}), 7, "7"),
        (of({"items": [{"type": "integer"}]}, **{"$schema": DRAFT_7}), [7], ["7"]),
        (of({"$ref": "#"}, **{"$schema": DRAFT_7}), {"x": {}}, {"x": 7}),
    ],
)
def test_arguments_are_checked_in_the_schemas_own_dialect(schema, good, bad):
    assert argument_problems(schema, {"x": good}) is None
    assert argument_problems(schema, {"x": bad}).startswith("$.x")


FAN = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


@pytest.mark.parametrize("schema", [of({"pattern": "^(a|aa)+$"}), of({"$ref": "#/$defs/0"}, **{"$defs": FAN})])
def test_a_schema_that_would_take_for_ever_is_given_up(schema, monkeypatch):
    monkeypatch.setattr(hub_limits, "VALIDATION_SECONDS", 0.05)
    assert "takes too long" in argument_problems(schema, {"x": "a" * 100 + "!"})


def test_a_ref_that_goes_round_in_a_circle_refuses_the_call():
    assert "cannot be applied" in argument_problems({"$ref": "#"}, {})
