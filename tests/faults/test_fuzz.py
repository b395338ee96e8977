"""Seeded noise for the parsers that have no fuzzer beside their own tests. Each gives a value or its own error."""

import json
import random
import re
from contextlib import suppress
from contextvars import Context
from datetime import datetime
from time import process_time
from urllib.parse import urlsplit

import orjson
import pytest
import regex
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter
from yarl import URL

from agentlog.audit.erasure_list import list_erasures, read_erasure_list
from agentlog.audit.filters import Filters
from agentlog.catalog.approval import ApprovalRule
from agentlog.catalog.config import load_config, parse_config
from agentlog.catalog.environment import expand as expand_placeholders
from agentlog.catalog.environment import required_variables
from agentlog.catalog.output_schemas import OutputSchema
from agentlog.catalog.problems import Invalid, validate
from agentlog.engine.python.credentials import without_credential_fields
from agentlog.errors import Refused, UserError
from agentlog.evaluation.suites import baselines_in
from agentlog.hubs import patterns
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.hubs.repair import read_message
from agentlog.hubs.results import result_text, shape_of
from agentlog.json_schemas import embedded
from agentlog.log.keys import Keys
from agentlog.log.phrases import Phrase, tokens, units
from agentlog.log.postgres.url import parse_url
from agentlog.log.search import find_runs
from agentlog.log.subjects import checked_labels, checked_subject
from agentlog.messages import json_in
from agentlog.outbound.answer_text import ReasoningFilter, is_call_as_text, without_reasoning
from agentlog.outbound.model_errors import reported
from agentlog.outbound.schemas import closed_schema, openai_format, tool_schema
from agentlog.proxies import Proxies
from agentlog.tracing import caller_trace, note_traceparent
from agentlog.web.chat.request import given_turns, parse_request
from tests.support.mutations import garbled, jumbles, mutants
from tests.support.servers import offering

SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"type": "number", "maximum": 50},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
        "note": {"anyOf": [{"type": "string", "pattern": "^a"}, {"type": "null"}]},
    },
    "required": ["amount", "tags", "note"],
    "$defs": {"tag": {"type": "string", "enum": ["a", "b"]}},
}


def accepted(parse, inputs, *errors):
    """The values of those that it takes. Noise that is all taken, or all refused, would have tried too little."""
    values, count = [], 0
    for given in inputs:
        count += 1
        try:
            with suppress(*errors):
                values.append(parse(given))
        except Exception as error:
            error.add_note(f"for {given!r}")
            raise
    assert count / 50 < len(values) < count + (not errors)
    return values


def test_reasoning_is_sorted_the_same_however_the_text_is_cut():
    pieces = ["<think>", "</think>", "<thin", "king>", "</", "[THINK]", "[/THINK]", "<tool_call>", " ", "\n", "a", "汉"]
    chance = random.Random(0)

    def sorted_out(fragments, inside):
        sorter = ReasoningFilter(inside)
        return ["".join(side) for side in zip(*map(sorter.feed, fragments), sorter.rest(), strict=True)]

    for text in jumbles(pieces, 3000):
        inside, cuts = chance.random() < 0.3, sorted(chance.choices(range(len(text) + 1), k=5))
        fragments = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        answer, reasoning = sorted_out(fragments, inside)
        assert [answer, reasoning] == sorted_out([text], inside), fragments
        assert text.endswith(answer)
        assert "".join(without_reasoning(text, inside)).count("汉") == text.count("汉")


def test_repair_keeps_a_valid_message_and_gives_only_what_can_be_written():
    message = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "汉😀\\ud83d\n"}]}}
    for mutant in mutants(message, 500):
        if isinstance(mutant, dict):
            mended = read_message(orjson.dumps(mutant))
            assert read_message(orjson.dumps(mended)) == mended
    for data in garbled(json.dumps(message).encode(), 2000):
        with suppress(ValueError):
            orjson.dumps(read_message(data))  # half of a surrogate pair would be a `TypeError`
        with suppress(orjson.JSONDecodeError, KeyError):
            if isinstance(result := orjson.loads(data)["result"], dict):
                assert read_message(data)["result"] == result


def test_any_result_of_a_tool_is_text_that_can_be_recorded():
    blob = {"uri": "a:b", "mimeType": "text/csv; charset=gbk", "blob": "YSxi"}
    blocks = [{"type": "text", "text": "a"}, {"type": "image", "data": "YQ=="}, {"type": "resource", "resource": blob}]
    result = {"content": [*blocks, {"type": "resource_link", "uri": "a:b"}], "structuredContent": {"a": [blob]}}
    results = [mutant for mutant in mutants(result, 2000) if isinstance(mutant, dict)]
    assert all(isinstance(text.encode(), bytes) for text in accepted(result_text, results, ValueError))


def test_any_listed_tool_has_a_schema_that_providers_take():
    schema = SCHEMA | {"oneOf": [{"required": ["amount"]}, {"$ref": "#/$defs/tag"}], "allOf": [{"properties": {}}]}
    for tool in mutants({"inputSchema": schema, "annotations": {"readOnlyHint": True}}, 1000):
        if isinstance(tool, dict):
            assert tool_schema(shape_of(tool)["inputSchema"])["type"] == "object", tool


def test_any_output_schema_is_refused_or_can_be_sent():
    def forms(given):
        schema = validate(adapter, given)
        return closed_schema(schema), openai_format(schema), embedded(schema, "#/properties/output")

    adapter = TypeAdapter(OutputSchema)
    assert orjson.dumps(accepted(forms, mutants(SCHEMA, 400), Invalid))


def test_any_rule_of_approval_is_refused_or_lets_through_no_more_than_its_schema():
    adapter, arguments = TypeAdapter(ApprovalRule), list(mutants({"amount": 1, "tags": ["a"], "note": None}, 5))
    rules = ({"unless": schema} for schema in mutants(SCHEMA, 200))
    for rule in accepted(lambda given: validate(adapter, given), rules, Invalid):
        for each in arguments:
            if not any(ArgumentChecker().problems(schema, each) for schema in rule.schemas()):
                assert Draft202012Validator(rule.unless).is_valid(each)


def test_a_pattern_means_what_it_means_to_python_where_the_two_agree():
    pieces = [*"ab1()[]|*+?^-", r"\d", r"\w", "{2}", "[^a]", "(?:"]
    compared = 0
    for pattern in jumbles(pieces, 1500):
        if not re.search(r"\[\^?]|\[.*\[|--|\|\||[*+?}][*+{]|\(\?(?!:)", pattern):
            with suppress(re.error):
                expected = [bool(re.search(pattern, text)) for text in ("", "a", "ab1", "bb-")]
                assert [patterns.search(pattern, text, 5) for text in ("", "a", "ab1", "bb-")] == expected, pattern
                compared += 1
    assert compared > 100
    odd = [*pieces, "\\", r"\u", r"\u{", "d83d", "}", r"\k<", ">", r"\1", r"\c", r"\p{L}", "[:", ":]", "{9999}"]
    accepted(
        lambda pattern: patterns.search(pattern, "ab", 5), jumbles(odd, 1000), regex.error, ValueError, TimeoutError
    )


def test_any_mcp_servers_block_loads_or_is_refused_in_words(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-long-enough-token")
    program = {"command": "npx", "args": ["-y", 8080, "${HOME}"], "env": {"A": "${SHOP_TOKEN}", "B": 1}, "cwd": "."}
    remote = {"url": "https://${HOST:-shop.test}/mcp", "headers": {"Authorization": "Bearer ${env:SHOP_TOKEN}"}}
    block = {"my files": program | {"timeout": 60000, "disabled": False}, "shop": remote | {"type": "http"}}
    accepted(lambda servers: parse_config({"mcpServers": servers}), mutants(block, 600), Invalid)


def test_a_text_expands_once_the_variables_that_it_requires_are_set():
    def expanded(text):
        variables = dict.fromkeys(required_variables(text), "x")
        try:
            return expand_placeholders(text, variables)
        except ValueError as error:
            raise AssertionError from error

    accepted(
        expanded, jumbles(["${", "$", "{", "}", "A", "env:", ":-", "AGENTLOG_KEY", "input:", "${B}"], 2000), ValueError
    )


def test_a_phrase_that_is_cut_from_a_text_is_found_there():
    words = ["Refund", "ß", "İ", "ﬁ", "e\u0301", "退款", "ｶﾞ", "😀", "\u200d", "㈱", "1042", "-", "\0", "\u0301" * 70]
    for text in jumbles([f"{word} " for word in words], 1000):
        typed = " ".join(text.split(" ")[1:3])
        if units(typed):
            match = Phrase(typed).find("message", text)
            assert match and match.before + match.text + match.after in text, text


async def test_any_filter_is_refused_or_can_be_searched_by(location):
    given = dict.fromkeys(Filters.model_fields, "a") | {"label": ["a=b"], "status": ["ok"], "version": 1}
    given |= {"strategy": "solo", "code": "budget_exceeded", "since": datetime.min.isoformat(), "until": "9999-12-31"}
    adapter = TypeAdapter(Filters)
    alone = [{name: value} for name in given for value in mutants(given[name], 60)]
    versions = [{"agent": "a", "version": value} for value in (2**31, 2**63, 10**30)]
    async with location.open(write=True) as store:
        for only in accepted(lambda each: validate(adapter, each).checked(), [given, *alone, *versions], Invalid):
            assert (await find_runs(store, only, 10, keys=Keys(bytes(32)))).runs == []


def test_a_subject_or_a_label_that_is_taken_is_in_its_final_form():
    texts = list(jumbles(["a", " ", "e\u0301", "\u2000", "\u2001", "=", "\0", "\ud800", "汉", "x" * 100], 1000))
    for subject in accepted(checked_subject, texts, ValueError):
        assert checked_subject(subject).encode() == subject.encode()
    for labels in accepted(checked_labels, [{text: text} for text in texts], ValueError):
        assert checked_labels(labels) == labels


def test_any_chat_request_is_refused_or_is_a_history_and_a_question():
    said = [("system", "Be brief."), ("assistant", "Hi."), ("user", [{"type": "text", "text": "a"}]), ("user", "b")]
    body = {"model": "bot", "messages": [{"role": role, "content": content} for role, content in said], "n": 1}
    body |= {"stream": True, "stream_options": {"include_usage": True}, "user": "u", "metadata": {"a": "b"}}
    for request in accepted(parse_request, mutants(body, 3000), Refused):
        *history, question = request.sides()
        assert question.strip() and len(history) == 2 * len(given_turns(history))


def test_any_error_of_a_provider_is_a_failure_that_can_be_recorded():
    error = {"message": "Rate limit", "code": "429", "status": 400, "type": "invalid_request", "param": {"a": [1]}}
    assert all(str(failure).encode() for failure in accepted(reported, mutants(error, 1000)))


def test_a_traceparent_is_passed_over_or_noted_in_its_one_form():
    noted = 0
    for data in garbled(b"01-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01-more", 2000):
        context = Context()
        context.run(note_traceparent, data.decode(errors="surrogateescape"))
        if trace := context.get(caller_trace):
            noted += 1
            assert re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", trace)
    assert 100 < noted < 2000


def test_a_credential_is_taken_out_of_any_text_around_it():
    noise = list(jumbles(['"token"', ":", '"', " ", "://", "@", "&", "?", "key=", "a", "\n"], 500))
    for before, after in zip(noise, reversed(noise), strict=True):
        for place in ("https://a.test/?api_key=hush", "https://me:hush@a.test"):
            assert "hush" not in without_credential_fields(f"{before} {place} {after}")


def test_any_proxy_setting_is_refused_or_gives_a_route(monkeypatch):
    def route(text):
        monkeypatch.setenv("HTTPS_PROXY", text)
        monkeypatch.setenv("NO_PROXY", text)
        return Proxies().for_url(URL("https://a.test"))

    pieces = [
        "http://",
        "a.test",
        ":",
        "3128",
        "99999",
        "@",
        "[",
        "]",
        "::1",
        "/8",
        ",",
        "*.",
        " ",
        "%",
        "汉",
        "\u2100",
    ]
    accepted(route, jumbles(pieces, 400), UserError)


def test_any_database_url_is_refused_or_keeps_its_server():
    pieces = ["sslmode=require&", "channel_binding=require&", "agentlog.lease_seconds=1&", "a=", "&", "%", "?", "#"]
    urls = (f"postgresql://me@db.test/log?{query}".removesuffix("&") for query in jumbles(pieces, 500))
    assert {urlsplit(address.dsn)[1:3] for address in accepted(parse_url, urls, ValueError)} == {("me@db.test", "/log")}


def fuzz_file(file, document, read):
    def saved(data):
        file.write_bytes(data)
        return read(file)

    whole = orjson.dumps(document)
    saved(whole)
    accepted(saved, [*map(orjson.dumps, mutants(document, 200)), *garbled(whole, 200)], UserError)


def test_any_config_file_is_read_or_refused_in_words(tmp_path):
    fuzz_file(tmp_path / "config.yaml", {"agents": offering()["agents"], "skills": [{"id": "basic"}]}, load_config)


def test_any_file_of_expectations_is_read_or_refused_in_words(tmp_path):
    (tmp_path / "one.jsonl").touch()
    expected = {"all": {"calls": ["a"], "max_cost": 1}, "cases": {"one": {"contains": ["x"], "output_schema": {}}}}
    fuzz_file(tmp_path / "expect.yaml", expected, lambda file: baselines_in([file.parent]))


async def test_any_list_of_erasures_is_read_or_refused_in_words(serve, tmp_path):
    server = await serve(offering())
    await server.change("apps", "rival-server", enabled=False)
    listed = await list_erasures(server.runtime.store)
    fuzz_file(tmp_path / "erased.json", listed.model_dump(mode="json"), read_erasure_list)


def test_a_misspelt_expectation_of_a_case_is_named(tmp_path):
    (tmp_path / "one.jsonl").touch()
    (tmp_path / "expect.yaml").write_text("cases:\n  one:\n    contain: [x]\n")
    with pytest.raises(UserError, match=r"expect.yaml:3: .*did you mean 'contains'"):
        baselines_in([tmp_path])


def blob_of(kind, data):
    return {"content": [{"resource": {"mimeType": kind, "blob": data}}]}


ACCENTS = ["\u0315\u0300", "\u0f73\u0f72", "\u0315\uff9e"]
# Each reader, and the pieces that a search would start at again and again, or that normalising would sort.
WORST_CASES = {
    "subject": (checked_subject, ACCENTS),
    "index": (tokens, ACCENTS),
    "placeholders": (lambda text: (required_variables(text), expand_placeholders(text)), ["${a:-"]),
    "address": (
        lambda text: parse_config({"hubs": [{"id": "a", "url": f"http://a/{text}"}]}),
        ["${", "${secret:", "&a"],
    ),
    "host": (lambda text: parse_config({"mcpServers": {"a": {"url": text}}}), ["${"]),
    "media type": (lambda text: result_text(blob_of(f'text/a;b="{text}', "YQ")), [";"]),
    "charset": (lambda text: result_text(blob_of("text/a;charset=punycode", text)), ["OTk5"]),
    "repair": (lambda text: read_message(text.encode()), ["[", "\\ud800", "9"]),
    "pattern": (lambda text: patterns.search(text, "a", 1), ["[", "[[:a", "("]),
    "reasoning": (lambda text: without_reasoning(text, False), [" ", " </think> ", "<think></think>"]),
    "call as text": (lambda text: (is_call_as_text(text, ["a"]), json_in(text)), ["```json ", "["]),
    "provider's error": (reported, ["input tokens ", "request too large for "]),
    "credentials": (without_credential_fields, ['"token" ', "://a:", '"token":"\\']),
}


@pytest.mark.parametrize("name", WORST_CASES)
def test_no_text_takes_quadratic_time(name):
    read, pieces = WORST_CASES[name]
    for piece in pieces:
        began = process_time()
        with suppress(ValueError, Invalid, TimeoutError, RecursionError, regex.error):
            read(piece * (200_000 // len(piece)))
        assert process_time() - began < 2, piece
