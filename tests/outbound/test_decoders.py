"""The decoders by themselves: from bytes to a reply, and the verdict on it."""

import random

import orjson
import pytest
from msgspec.structs import replace

from agentlog import limits
from agentlog.messages import ModelRequest, ToolSpec
from agentlog.outbound.calls import CallFailed, Incomplete
from agentlog.outbound.protocols import PROTOCOLS
from agentlog.outbound.verdicts import judged
from tests.support.model import chunk
from tests.support.mutations import mutants
from tests.support.streams import EVENTS, Says, wire

REQUEST = ModelRequest("m", "", [], [ToolSpec("refund", "", {})], None, None, {})
every_protocol = pytest.mark.parametrize("api", PROTOCOLS)


class Heard(list):
    def text(self, fragment):
        self.append(fragment.encode().decode())

    def unseen(self, fragment):
        fragment.encode()


def decode(api, *pieces, heard=None):
    decoder = PROTOCOLS[api].Decoder(heard)
    for piece in pieces:
        decoder.feed(piece)
    return decoder.end()


def reply_to(api, *pieces, heard=None, request=REQUEST):
    return judged(decode(api, *pieces, heard=heard), request, accept_incomplete=False)


def chat(*events, **options):
    frames = [e if isinstance(e, bytes) else wire([chunk(e) if isinstance(e, str) else e]) for e in events]
    return reply_to("chat_completions", *frames, b"data: [DONE]\n\n", **options)


def calls_in(reply):
    calls = (reply.data or {}).get("message", {}).get("tool_calls", ())
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


def _strand(event):
    """Events of one strand keep their order. Those of different ones may interleave, as parallel calls do."""
    if not isinstance(event, dict):
        return None
    if "choices" not in event:
        return event.get("index", event.get("output_index"))
    delta = event["choices"][0]["delta"] if event["choices"] else {}
    return f"call {delta['tool_calls'][0]['index']}" if "tool_calls" in delta else next(iter(delta), None)


def _interleaved(events, rng):
    strands = {}
    for event in events:
        strands.setdefault(_strand(event), []).append(event)
    turns = [strand for event in events if (strand := _strand(event)) is not None]
    rng.shuffle(turns)
    return [event if _strand(event) is None else strands[turns.pop()].pop(0) for event in events]


@every_protocol
def test_no_cut_split_or_reordering_gives_a_success_that_differs(api):
    rng, outcomes = random.Random(14), {True: 0, False: 0}
    for _ in range(60):
        words = "".join(rng.choices(["Refund ", "1", "0", "😀", "退款", "\u2028", "\n", '"', "}", "data: "], k=9))
        arguments = [{}, {"order": 7}, {"order": 70, "note": {"a": '"}'}}, {"名": "😀"}]
        calls = [(rng.choice(["refund", "look"]), rng.choice(arguments)) for _ in range(rng.randrange(4))]
        ending = rng.choice(["whole", "whole", "whole", "cut", "filtered"])
        says = Says(f"A{words}", calls, rng.choice(["", "I think."]), ending, piece=rng.randint(1, 6))
        events = EVENTS[api](says)
        for _ in range(25):
            mixed, is_intact = _interleaved(events, rng), True
            if api == "responses" and rng.random() < 0.3:  # its last event has the whole reply, so any order will do
                rng.shuffle(mixed)
                is_intact = False
            data = wire(mixed).replace(b"\n", rng.choice([b"\n", b"\r\n"]))
            if rng.random() < 0.6:
                data, is_intact = data[: rng.choice([rng.randrange(len(data)), -rng.randrange(1, 400)])], False
            bounds = [0, *sorted(rng.choices(range(len(data) + 1), k=rng.randrange(30))), None]
            pieces, heard = [data[bounds[n] : bounds[n + 1]] for n in range(len(bounds) - 1)], Heard()
            try:
                reply = reply_to(api, *pieces, heard=heard)
            except CallFailed:
                assert not (is_intact and ending == "whole")
                outcomes[False] += 1
            else:
                assert (ending, reply.text, sorted(calls_in(reply))) == ("whole", says.text, sorted(says.calls))
                assert not is_intact or "".join(heard) == says.text
                outcomes[True] += 1
    assert min(outcomes.values()) > 200


@every_protocol
def test_any_event_makes_a_reply_that_can_be_recorded_or_a_failed_call(api):
    events, replies = EVENTS[api](Says("a", [("refund", {"a": 1})], "b", piece=9)), 0
    for mutant in mutants(events, 1000):
        sent = mutant if isinstance(mutant, list) else [mutant]
        try:
            reply = reply_to(api, *(b"data: %b\n\n" % orjson.dumps(event) for event in sent if event != "[DONE]"))
        except CallFailed:
            continue
        replies += isinstance(reply.text, str) and bool(orjson.dumps([reply.data, reply.usage]))
    assert 100 < replies < 1000


@every_protocol
def test_output_has_a_limit(api, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 2000)
    for says in (Says("a" * 2001, piece=500), Says("a", reasoning="b" * 2001, piece=500)):
        with pytest.raises(CallFailed, match="longer than"):
            decode(api, wire(EVENTS[api](says)))


def test_a_response_that_is_not_streamed_reads_the_same():
    call = {"id": "a", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    use = {"type": "tool_use", "id": "a", "name": "refund", "input": {}}
    bodies = {
        "chat_completions": {"choices": [{"message": {"content": "Hi", "tool_calls": [call, call]}}]},
        "responses": EVENTS["responses"](Says("Hi", [("refund", {})] * 2))[-1]["response"],
        "messages": {
            "type": "message",
            "content": [{"type": "text", "text": "Hi"}, use, use],
            "stop_reason": "tool_use",
        },
    }
    for api, body in bodies.items():
        reply = reply_to(api, b"\n", orjson.dumps(body)[:9], orjson.dumps(body)[9:])
        assert (reply.text, calls_in(reply)) == ("Hi", [("refund", "{}")] * 2), api


@pytest.mark.parametrize(
    "reason", ["length", "content_filter", "aborted", "abort", "repetition", "brand_new", "SAFETY"]
)
def test_only_a_known_good_reason_ends_an_answer(reason):
    with pytest.raises(Incomplete, match=reason) as caught:
        chat("Refund 1", chunk(finish=reason), chunk(finish="stop"))
    assert (caught.value.reply.text, caught.value.retry) == ("Refund 1", False)
    stream = wire(EVENTS["messages"](Says("Refund 1"))).replace(b"end_turn", reason.encode())
    with pytest.raises(Incomplete):
        reply_to("messages", stream)
    with pytest.raises(Incomplete):
        reply_to(
            "responses", wire(EVENTS["responses"](Says("Refund 1"))).replace(b'"completed"', b'"%b"' % reason.encode())
        )


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos_token", "end_turn", None, ""])
def test_good_reasons(reason):
    assert chat("Yes.", chunk(finish=reason)).text == "Yes."


def test_a_server_that_hides_the_cut_is_found_out_by_the_count():
    request = ModelRequest("m", "", [], [], None, 5, {})
    with pytest.raises(Incomplete, match="all 5 of max_tokens"):
        reply_to("responses", wire(EVENTS["responses"](Says("The capital of", usage=(9, 5, 0)))), request=request)
    assert chat(chunk("Paris", finish="stop", usage=(9, 5)), request=request).text == "Paris"


def piece(arguments, name=None, index=0, **fields):
    return chunk(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "fragments",
    [
        [piece("", "refund", id="a"), piece('{"ord', id="b"), piece('er": 7}', id="c")],
        [piece("", "refund", id="a"), piece('{"ord', "refund", id="b"), piece('er": 7}', "refund", id="c")],
        [piece("", "refund", None, id="a"), piece('{"ord', None, None, id="b"), piece('er": 7}', "", None, id="c")],
        [piece("", "refund", 0, id="a"), piece('{"ord', None, 1, id="b"), piece('er": 7}', None, 2, id="c")],
        [piece('{"order": 7}', "refund", id="a"), piece("", "refund", id="b")],
        [piece('{"order": 7}', "refund", id="a"), piece('{"order": 7}', "refund", id="a")],
        [piece("", "ref", id="a"), piece("", "und"), piece('{"order": 7}')],
        [piece('{"order": 7}'), piece("", "refund", id="a")],
        [chunk(function_call={"name": "refund"}), chunk(function_call={"arguments": '{"order": 7}'})],
    ],
)
def test_one_call_stays_one_call(fragments):
    assert calls_in(chat(*fragments, chunk(finish="tool_calls"))) == [("refund", '{"order": 7}')]


@pytest.mark.parametrize(
    "error",
    [
        b'error: {"code": 500, "message": "out of memory"}\n\n',
        b'event: error\ndata: {"message": "out of memory"}\n\n',
        b"event: error\ndata: out of memory\n\n",
        b'data: {"object": "error", "message": "out of memory"}\n\n',
        b'data: {"type": "error", "error": {"type": "api_error", "message": "out of memory"}}\n\n',
        b'data: {"error": "out of memory"}\n\n',
        b'[{\n  "error": {\n    "message": "out of memory"\n  }\n}]\n\n',
    ],
)
@every_protocol
def test_an_error_in_the_stream_is_a_failure_that_quotes_it(api, error):
    events = EVENTS[api](Says("Refund 100"))
    with pytest.raises(CallFailed, match="out of memory") as caught:
        reply_to(api, wire(events[:-1]), error, wire(events[-1:]))
    assert caught.value.retry


@pytest.mark.parametrize("error", [b"event: error\n\n", {"detail": "out of memory"}, {"code": 1, "message": "no"}])
def test_so_is_an_error_that_says_little(error):
    with pytest.raises(CallFailed, match="reported an error"):
        chat("Refund 1", error)


def test_a_failed_response_is_classified_by_its_error():
    *_, last = EVENTS["responses"](Says("a"))
    for code, facts in {"context_length_exceeded": (True, False), "rate_limit_exceeded": (False, True)}.items():
        response = last["response"] | {"status": "failed", "error": {"code": code, "message": "No."}}
        with pytest.raises(CallFailed) as caught:
            decode("responses", wire([{"type": "response.failed", "response": response}]))
        assert (caught.value.too_long, caught.value.throttled) == facts


@pytest.mark.parametrize("arguments", ["", "{}"])
def test_a_call_that_used_all_of_max_tokens_is_cut_whatever_the_server_says(arguments):
    request = replace(REQUEST, max_tokens=5)
    with pytest.raises(Incomplete, match="all 5 of max_tokens"):
        chat(piece(arguments, "refund"), chunk(finish="tool_calls", usage=(9, 5)), request=request)
    whole = chat(piece(arguments, "refund"), chunk(finish="tool_calls", usage=(9, 4)), request=request)
    assert calls_in(whole) == [("refund", "{}")]


def test_a_finish_reason_does_not_vouch_for_what_follows_it():
    first = piece('{"order": 7}', "refund", id="a"), chunk(finish="tool_calls")
    with pytest.raises(CallFailed, match="ended before"):
        chat(*first, piece("", "refund", index=1, id="b"))
    with pytest.raises(CallFailed, match="ended before"):
        decode("chat_completions", wire([chunk("Refund", finish="stop"), chunk(" 1")]))
    with pytest.raises(Incomplete):
        chat(chunk("Refund", finish="length"), " 1")
    assert len(calls_in(chat(*first, piece('{"order": 8}', "refund", index=1, id="b")))) == 2
    assert decode("chat_completions", wire([chunk("Yes.", finish="stop"), chunk("")])).message.text == "Yes."


@pytest.mark.parametrize(
    ("text", "answer", "reasoning"),
    [
        ("<think>The policy</think>Yes.", "Yes.", "The policy"),
        ("\n<thinking>a</thinking>\n\n<thought>b </</thought> Yes.", "Yes.", "ab </"),
        ("[THINK]a[/THINK]<b>Yes.</b>", "<b>Yes.</b>", "a"),
        ("<|channel>thought a<channel|>Yes.", "Yes.", " a"),
        ("<|channel|>analysis<|message|>a<|channel|>final<|message|>Yes.", "Yes.", "a"),
        ("End it with `</think>`, or with </think>.", "End it with `</think>`, or with </think>.", None),
        ('{"tag": "a</think>b"}', '{"tag": "a</think>b"}', None),
        (" Write <think>a</think> to reason.", " Write <think>a</think> to reason.", None),
        ("<thin> is no tag", "<thin> is no tag", None),
    ],
)
@every_protocol
def test_reasoning_in_the_text_is_kept_from_the_answer_however_it_is_split(api, text, answer, reasoning):
    for size in (1, 3, 99):
        heard = Heard()
        reply = reply_to(api, wire(EVENTS[api](Says(text, piece=size))), heard=heard)
        assert (reply.text, "".join(heard), reply.data.get("reasoning")) == (answer, answer, reasoning)


@pytest.mark.parametrize("closing", ["</think>", " </think>", "</think> ", "</think>\n"])
@pytest.mark.parametrize("answer", ["Yes.", "Use <think>."])
def test_a_closing_tag_alone_ends_reasoning_with_no_blank_line_too(closing, answer):
    reply = chat(f"The policy says yes.{closing}{answer}")
    assert (reply.text, reply.data["reasoning"]) == (answer, "The policy says yes.")


def test_reasoning_in_other_forms_is_kept_from_the_answer():
    assert chat("The policy says yes.\n</think>\n\nYes.").text == "Yes."
    reply = chat(chunk([{"type": "thinking", "text": "The policy"}, {"type": "text", "text": "Yes."}]))
    assert reply.text == "Yes." and "The policy" in reply.data["reasoning"]
    events, heard = EVENTS["responses"](Says("Yes.")), Heard()
    aside = EVENTS["responses"](Says("Let me see."))[1:-1]
    for event in aside:
        event["output_index"] = 9
        event.get("item", {})["phase"] = "commentary"
    events[-1]["response"]["output"].insert(0, aside[-1]["item"])
    assert reply_to("responses", wire([*aside, *events]), heard=heard).text == "".join(heard) == "Yes."


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "refund", "arguments": {}}</tool_call>',
        '<think>a</think>\n[TOOL_CALLS]refund{"order": 7}',
        "<function=refund><parameter=order>7</parameter></function>",
        'One moment.\n<tool_call>\n{"name": "refund"}\n</tool_call>',
        '```json\n{"name": "refund", "parameters": {"order": 7}}\n```',
    ],
)
def test_a_tool_call_as_text_is_no_answer(text):
    heard = Heard()
    with pytest.raises(CallFailed, match="as text") as caught:
        chat(*text, heard=heard)
    assert caught.value.retry and (not heard or not text.startswith("<"))


@pytest.mark.parametrize("text", ["<tool_call> is a tag.", '{"name": "Ann", "arguments": 2}', "[1]", "<"])
def test_what_only_looks_like_one_is(text):
    assert chat(*text).text == text


@every_protocol
def test_half_an_emoji_is_joined_or_replaced(api):
    says = Says("aHLbHc", [("refund", {"note": "HL"})], "HL", piece=1)
    data, heard = wire(EVENTS[api](says)).replace(b"H", rb"\ud83d").replace(b"L", rb"\ude00"), Heard()
    reply = reply_to(api, data, heard=heard)
    assert reply.text == "".join(heard) == "a😀b\ufffdc"
    assert calls_in(reply) == [("refund", '{"note":"😀"}')] and orjson.dumps(reply.data)


def test_pieces_of_reasoning_details_are_merged():
    def detail(index, kind="reasoning.text", **fields):
        return {"type": kind, "index": index, "format": "f", **fields}

    sealed = [detail(1, "reasoning.encrypted", data=data) for data in "xy"]
    pieces = [detail(0, text="I ", signature=None), detail(0, text="think"), detail(0, text="", signature="s"), *sealed]
    reply = chat(*(chunk(reasoning_details=[each]) for each in pieces), "Yes.")
    assert reply.data["message"]["reasoning_details"] == [detail(0, text="I think", signature="s"), *sealed]


@pytest.mark.parametrize(
    ("given", "counted"),
    [
        ({"total_tokens": 5220}, {"completion_tokens": 5200}),
        ({"completion_tokens_details": {"reasoning_tokens": 5000}}, {"completion_tokens": 5200}),
        ({"total_tokens": 220, "completion_tokens_details": {"reasoning_tokens": 150}}, {}),
        ({"prompt_cache_hit_tokens": 15}, {"cached_tokens": 15}),
        ({"prompt_tokens_details": {"cached_tokens": 99, "cache_write_tokens": -1}}, {"cached_tokens": 20}),
    ],
)
def test_reasoning_and_cached_tokens_are_counted(given, counted):
    usage = {"prompt_tokens": 20, "completion_tokens": 200}
    assert chat("Yes.", {"choices": [], "usage": usage | given}).usage == usage | counted


@every_protocol
def test_the_short_way_for_text_changes_no_outcome(api):
    class Thorough(PROTOCOLS[api].Decoder):
        def _text_event(self, data):
            return None

    def outcome(kind, data):
        decoder = kind(heard := Heard())
        try:
            decoder.feed(data)
            return decoder.end(), "".join(heard)
        except CallFailed as error:
            return str(error), "".join(heard)

    events, wholes = EVENTS[api](Says("Refund 退款 7", [], "", piece=2)), 0
    for mutant in mutants(events, 1500):
        sent = mutant if isinstance(mutant, list) else [mutant]
        data = b"".join(b"data: %b\n\n" % orjson.dumps(event) for event in sent if event != "[DONE]")
        expected = outcome(Thorough, data)
        assert outcome(PROTOCOLS[api].Decoder, data) == expected, data
        wholes += expected[1] == "Refund 退款 7"
    assert 100 < wholes < 1500
