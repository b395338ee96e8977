"""Schemas as hubs write them, and as they should not."""

import subprocess
import sys

import pytest
from aiohttp import web

from agentlog import limits
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.hubs.schemas import schema_problem
from tests.support.servers import environment

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"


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
        (of({"$ref": DRAFT_7}), {"type": "string"}, {"type": 7}),
        (of({"const": {"$schema": DRAFT_7}}), {"$schema": DRAFT_7}, {}),
        (of({"properties": {"$schema": {"type": "string"}}}), {"$schema": ""}, {"$schema": 7}),
        (of({"$ref": "#/$defs/n", "minimum": 9}, **{"$schema": DRAFT_7, "$defs": {"n": {"maximum": 7}}}), 7, 9),
        (of({"$ref": "#/$defs/n", "minimum": 7}, **{"$defs": {"n": {"maximum": 7}}}), 7, 6),
    ],
)
def test_arguments_are_checked_in_the_schemas_own_dialect(schema, good, bad):
    assert argument_problems(schema, {"x": good}) is None
    assert argument_problems(schema, {"x": bad}).startswith("$.x")


FAN = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}
BARE_FAN = {str(n): dict.fromkeys(["$ref", "$dynamicRef"], f"#/$defs/{n + 1}") for n in range(40)} | {"40": {}}
BACKTRACKS, NEARLY = "^(a|aa)+$", "a" * 100 + "!"


@pytest.mark.parametrize(
    "schema",
    [
        of({"pattern": BACKTRACKS}),
        of({"pattern": "(([)]{400}){400}){400,}"}),
        of({"pattern": "(?:" * 18 + "a" + ")+" * 18}),  # each level is compiled twice
        of({"pattern": "(?x)(?:a{1 000}){1#\n000}"}),
        of({"pattern": "(?:a{1000})(?#between){1000}"}),
        of({"pattern": "(?:a{1000})(?i){1000}"}),
        of({"pattern": "(?i)(a{1000}[](][[:^alpha:](]){1000}"}),
        of({"pattern": f"[{'ab' * 500}]{{1000}}"}),
        of({"pattern": "(){20000}"}),
        of({"pattern": "{" + "1" * 200_000}),
        of({"pattern": r"\s" * 5000}),  # each stands for a long class
        of({"$schema": DRAFT_7, "pattern": BACKTRACKS}),
        {"patternProperties": {BACKTRACKS: {}}},
        {"additionalProperties": False, "patternProperties": {BACKTRACKS: {}}},
        {"unevaluatedProperties": False, "patternProperties": {BACKTRACKS: {}}},
        {"$schema": DRAFT_2019, "unevaluatedProperties": False, "patternProperties": {BACKTRACKS: {}}},
        of({"$ref": "#/$defs/0"}, **{"$defs": FAN}),
        {"unevaluatedProperties": False, "$ref": "#/$defs/0", "$defs": FAN},
        {"properties": {"enum": {"$schema": DRAFT_7, "items": {"pattern": BACKTRACKS}}}},
        {"$ref": "#/components/a", "components": {"a": {"$schema": DRAFT_7, **of({"pattern": BACKTRACKS})}}},
        {"properties": {"list": {"unevaluatedItems": False, "$ref": "#/$defs/0"}}, "$defs": BARE_FAN},
        {"$id": "urn:a", "$dynamicAnchor": "meta", "$ref": DRAFT_2020, "propertyNames": {"$ref": "#/$defs/p"}}
        | {"$defs": {"p": {"if": {"minLength": 200}, "then": {"pattern": BACKTRACKS}}}},
    ],
)
def test_a_schema_that_would_take_for_ever_is_given_up(schema, monkeypatch):
    monkeypatch.setattr(limits, "VALIDATION_SECONDS", 0.02)
    checker = ArgumentChecker()
    arguments = {"x": NEARLY, NEARLY: 1, "enum": [NEARLY], "list": [], "not": {"a" * 200 + "!": 1}}
    assert "takes too long" in checker.problems(schema, arguments)
    assert "left no time" in checker.problems(schema, {})


@pytest.mark.parametrize("pattern", ["(?x:a{1 000})", "(?fi)[a-z]", "(?V0)a", "(?x)( ?x)a", "(?x)(?-x:a b)"])
def test_flags_that_would_hide_a_patterns_size_refuse_the_call(pattern):
    assert "is not supported in a pattern" in argument_problems(of({"pattern": pattern}), {"x": "a"})


@pytest.mark.parametrize(
    ("pattern", "text"),
    [(r"^[\s\S]{2000,}$", "a" * 2000), ("^[A-Za-z0-9+/]{8192}$", "a" * 8192), (r"^(\w+\s+){1000,}$", "a " * 1000)],
    ids=["any", "base64", "words"],
)
def test_a_class_may_be_repeated_thousands_of_times(pattern, text):
    assert argument_problems(of({"pattern": pattern}), {"x": text}) is None


def test_checking_a_schema_is_linear_and_has_a_time_limit(monkeypatch):
    assert schema_problem({"$schema": DRAFT_4, "enum": [{"n": n} for n in range(20_000)]}) is None
    monkeypatch.setattr(limits, "SCHEMA_CHECK_SECONDS", 0.02)
    assert schema_problem({"allOf": [{}] * 80_000}) == "checking it takes over 0.02 seconds"


def test_a_ref_that_goes_round_in_a_circle_refuses_the_call():
    assert "cannot be applied" in argument_problems({"$ref": "#"}, {})


async def test_a_remote_ref_is_not_fetched(aiohttp_server):
    server = await aiohttp_server(web.Application())  # it could not even answer, since the check blocks the loop
    assert "Unresolvable" in argument_problems({"$ref": str(server.make_url("/schema"))}, {})


def test_a_ref_into_data_cannot_bring_back_an_unbounded_dialect():
    schema = {"$ref": "#/$defs/a/const", "$defs": {"a": {"const": {"$schema": DRAFT_7, **of({"pattern": BACKTRACKS})}}}}
    assert "cannot be applied" in argument_problems(schema, {"x": NEARLY})


def has(name, **more):
    return {"properties": {name: {"type": "integer"}}, **more}


@pytest.mark.parametrize("dialect", [DRAFT_2019, DRAFT_2020])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$ref": "#/$defs/a", "$defs": {"a": {"patternProperties": {r"^\d$": {}}}}}, {"1": 1}, {"١": 1}),
        ({"allOf": [has("a"), has("b")]}, {"a": 1, "b": 1}, {"a": 1, "c": 1}),
        ({"anyOf": [has("a"), has("b")]}, {"a": 1, "b": 1}, {"a": 1, "b": "fits no branch"}),
        ({"if": has("a", required=["a"]), "then": has("b"), "else": has("c")}, {"a": 1, "b": 1}, {"a": 1, "c": 1}),
        ({"if": has("a", required=["a"]), "then": has("b"), "else": has("c")}, {"c": 1}, {"b": 1}),
        (has("a", dependentSchemas={"a": has("b")}), {"a": 1, "b": 1}, {"b": 1}),
        ({"allOf": [{"additionalProperties": {"type": "integer"}}]}, {"a": 1}, {"a": "1"}),
        (has("a", unevaluatedProperties={"type": "string"}), {"a": 1, "b": "1"}, {"a": 1, "b": 1}),
    ],
)
def test_unevaluated_properties_are_those_that_no_fitting_subschema_covers(dialect, schema, good, bad):
    schema = {"$schema": dialect, "unevaluatedProperties": False, **schema}
    assert argument_problems(schema, good) is None
    assert argument_problems(schema, bad).startswith("$")


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\d+$", "12", "١٢"),
        (r"^[^\D]\D$", "1١", "١1"),
        (r"^\w+$", "a_1", "é"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"a\b", "aé", "ab"),
        ("^a$", "a", "a\n"),
        ("^.$", "😀", "\r"),
        ("^a[^]*$", "a]\n*", "b"),
        ("a[]|b", "b", "a]"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        ("^[[a&&b||~~]+$", "[&|~", "c"),
        (r"^\u{1F600}\ud83d\ude00[\u4e00-\u9fa5]\cJ$", "😀😀订\n", "😀😀a\n"),
        (r"^(?<quote>')?a\k<quote>$", "a", "'a"),
        ("^/users/{id}$", "/users/{id}", "/users/"),
        # Not ECMA-262, but hubs in Python and Go send them.
        (r"^(?P<word>[[:alpha:]]{,3})\Z", "abc", "abcd"),
        ("(?s)^a.$", "a\n", "a"),
        (r"(?i)^é\w[^]]{id}$", "Éé[{id}", "Éé]{id}"),
        ("(?x) ^a{2} # isn't [closed\n [ #] \\  (?#note) $", "aa# ", "aa#"),
        ("^a(?#note){2}$", "aa", "a"),
        (r"^(?#a \) in a note)a$", "a", "b"),
        ("(?i)(?x) ^a{,} \u3000 $", "aA\u3000", "aA"),
        ("(?-mix:^a b$)", "a b", "ab"),  # as Ruby writes any pattern
    ],
)
def test_patterns_give_the_answers_of_ecma_262(pattern, good, bad):
    assert argument_problems(of({"pattern": pattern}), {"x": good}) is None
    assert "does not match" in argument_problems(of({"pattern": pattern}), {"x": bad})


LIBRARY_IS_UNTOUCHED = """
import sys
from agentlog.hubs.arguments import ArgumentChecker
import agentlog.hubs.access
assert not {"jsonschema", "regex", "mcp"} & sys.modules.keys()

import jsonschema

def snapshot():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "jsonschema"]
    classes = [value for value in vars(jsonschema.validators).values() if hasattr(value, "VALIDATORS")]
    tables = [*map(vars, modules), *map(vars, classes), *(each.VALIDATORS for each in classes)]
    return [dict(table) for table in tables], [jsonschema.validators.validator_for(c.META_SCHEMA) for c in classes]

before = snapshot()
schema = {"patternProperties": {r"^\\d$": {}}, "additionalProperties": False, "unevaluatedProperties": False}
assert ArgumentChecker().problems(schema, {"\\u0661": 1})
assert snapshot() == before
assert jsonschema.Draft202012Validator(schema).is_valid({"\\u0661": 1})  # by Python's `re`, as ever
"""


def test_the_checker_imports_its_library_on_first_use_and_leaves_it_as_it_was():
    subprocess.run([sys.executable, "-c", LIBRARY_IS_UNTOUCHED], env=environment(), check=True)
