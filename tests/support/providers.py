"""A strict stand-in for the providers. It checks each request with their own packages' types, and by their rules.

The model's name says whose rules hold: see `AGENTS`. The rules are from the providers' documents and error reports.
"""

import re
from collections.abc import Iterator
from functools import cache

import orjson
from aiohttp import web
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter, ValidationError

from tests.support.rules import Refusal, check_chat, check_closed, check_tool, check_turns, require
from tests.support.streams import EVENTS, Says, chat_events, wire

AGENTS = {
    "chat": {"kind": "openai", "model": "gpt-6-luna"},
    "responses": {"kind": "openai", "model": "gpt-6-luna", "api": "responses"},
    "anthropic": {"kind": "anthropic", "model": "claude-sonnet-5-6"},
    "deepseek": {"kind": "deepseek", "model": "deepseek-flash"},
    "gemini": {"kind": "openai", "model": "gemini-3.8-flash"},
    "ollama": {"kind": "openai", "model": "qwen3:8b"},
}
PROTOCOLS = ("chat", "responses", "anthropic")
_adapter = cache(TypeAdapter)


def check_types(shape, body):
    """The packages' types validate lists lazily, and drop unknown keys, which the providers refuse."""

    def drained(value):
        if isinstance(value, dict):
            return {key: drained(item) for key, item in value.items()}
        return [drained(item) for item in value] if isinstance(value, list | Iterator) else value

    try:
        require(drained(_adapter(shape).validate_python(body)) == body, "unknown parameter")
    except ValidationError as error:
        raise Refusal(str(error)) from None


class Providers:
    """Each request takes the next reply in `script`: a `Says`, a `web.Response`, or a function of the body."""

    def __init__(self):
        self.url = None
        self.script, self.requests, self.headers, self.refusals = [], [], [], []
        self.default = lambda body: Says("Fine.")
        self._said = {}  # by the model and the id of its reply's first call
        self.app = web.Application(client_max_size=2**26)
        self.app.router.add_post("/v1/{path:chat/completions|responses|messages}", self._serve)

    def agent(self, provider, name="bot", **fields):
        own = {"name": name, "base_url": self.url, "api_key": "a-test-key", "starts_in_reasoning": False}
        return own | AGENTS[provider] | fields

    async def _serve(self, request):
        api, body = request.match_info["path"].replace("/", "_"), orjson.loads(await request.read())
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            getattr(self, f"_check_{api}")(body, request.headers)
        except Refusal as refusal:
            self.refusals.append((str(refusal), body))
            return web.json_response({"error": {"type": "invalid_request_error", "message": str(refusal)}}, status=400)
        says = self.script.pop(0) if self.script else self.default
        says = says(body) if callable(says) else says
        if isinstance(says, web.Response):
            return says
        limits = ["max_tokens"] if body["model"].startswith("qwen") else [n for n in body if n.endswith("_tokens")]
        if any(len(says.text) > body.get(limit, 1e9) for limit in limits):  # a character is a token here
            says = Says(says.text[: body[limits[0]]], ending="cut")
        if says.calls:
            self._said.setdefault((body["model"], says.ids[0]), says)
        events = chat_events(says, signed=True) if body["model"].startswith("gemini") else EVENTS[api](says)
        return web.Response(body=wire(events), content_type="text/event-stream")

    def _check_chat_completions(self, body, headers):
        require(headers.get("Authorization", "").startswith("Bearer ") or "api-key" in headers, "no key")
        model, plain = body["model"], orjson.loads(orjson.dumps(body))
        for message in plain["messages"]:
            calls = message.get("tool_calls", [])
            said = calls and self._said.get((model, calls[0]["id"]))
            if message["role"] == "assistant" and model.startswith("deepseek"):
                reasoning = message.pop("reasoning_content", None)
                require(reasoning or "tools" not in body, "reasoning_content must be passed back")
                require(not (said and said.reasoning) or reasoning == said.reasoning, "not its reasoning_content")
            elif said:
                message.pop("reasoning_content", None)
            if calls and model.startswith("gemini"):
                signature = calls[0].pop("extra_content", {}).get("google", {}).get("thought_signature")
                require(signature == (said.signature if said else "skip_thought_signature_validator"), "no signature")
        check_types(CompletionCreateParamsStreaming, plain)
        check_chat(body)
        require(not {"max_tokens", "max_completion_tokens"} <= body.keys(), "two limits")
        if model.startswith("gpt"):
            require("max_tokens" not in body, "use max_completion_tokens")
            reasons = body.get("reasoning_effort") != "none"
            require(not (reasons and body.keys() & {"tools", "temperature"}), "only with reasoning_effort none")
        if shape := body.get("response_format", {}).get("json_schema"):
            require(not model.startswith("deepseek"), "this response_format is unavailable")
            if shape["strict"]:
                check_closed(shape["schema"], all_required=True)
        elif "response_format" in body:
            require("json" in str(body["messages"]).lower(), "the prompt must have the word json")

    def _check_responses(self, body, headers):
        require(headers.get("Authorization", "").startswith("Bearer ") or "api-key" in headers, "no key")
        check_types(ResponseCreateParamsStreaming, body)
        require(body.get("store") is False, "this organization stores nothing")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
        require("temperature" not in body or body.get("reasoning") == {"effort": "none"}, "temperature is unsupported")
        turns, signature = [], None
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                signature = item.get("encrypted_content")
                require(signature, "item not found, since store is false")
            elif kind == "function_call":
                said = self._said.get((body["model"], item["call_id"]))
                require(not ("id" in item and said and said.reasoning) or signature == said.signature, "no reasoning")
                turns.append(("call", [], [item["call_id"]], []))
            elif kind == "function_call_output":
                turns.append(("tool", [item["output"]], [], [item["call_id"]]))
            else:
                content = item["content"]
                turns.append(
                    (item["role"], [content] if isinstance(content, str) else [p["text"] for p in content], [], [])
                )
        check_turns(turns)
        for tool in body.get("tools", ()):
            check_tool(tool["name"], tool["parameters"])
        if (shape := body.get("text", {}).get("format", {})).get("strict"):
            check_closed(shape["schema"], all_required=True)

    def _check_messages(self, body, headers):
        require("x-api-key" in headers and headers.get("anthropic-version") == "2023-06-01", "no key or version")
        check_types(MessageCreateParamsStreaming, body)
        turns = []
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(all(re.fullmatch(r"[\w-]+", call, re.ASCII) for call in calls), "invalid id of a call")
            require(not (calls or results) or "tools" in body, "tool_use needs tools")
            if calls:
                said = self._said.get((body["model"], calls[0]))
                signed = [(b["thinking"], b["signature"]) for b in blocks if b["type"] == "thinking"]
                wanted = [(said.reasoning, said.signature)] if said and said.reasoning else []
                require(signed == wanted and (not wanted or blocks[0]["type"] == "thinking"), "thinking was changed")
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            turns.append(("tool" if results else message["role"], texts, calls, results))
        check_turns(turns)
        for tool in body.get("tools", ()):
            check_tool(tool["name"], tool["input_schema"])
        if shape := body.get("output_config", {}).get("format"):
            check_closed(shape["schema"], all_required=False)
