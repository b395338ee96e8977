"""The models, hubs, OAuth provider and `http` agent that the runs of the format 1 store call.

A run pins its addresses and a history file is known by its path, so both are fixed, and one process at a time has
them. A reply depends only on the words of the request, so these serve both the release and any later encoding.
"""

import asyncio
import shutil
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import filelock
import orjson
from aiohttp import web
from yarl import URL

ADDRESS = URL("http://127.0.0.1:18427")  # below the ports that systems hand out
HISTORY = Path("/tmp/agentlog-format1/history.jsonl")
MODEL_KEY = "throwaway-model-key"
HUB_TOKEN = "throwaway-hub-token"
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
PLAN = [
    {"id": "find", "description": "List the refunds", "required_capabilities": ["sql"]},
    {"id": "count", "description": "Count the shops", "agent": "critic"},
    {"id": "sum", "description": "Sum them by shop", "agent": "critic", "depends_on": ["find", "count"]},
]
TYPED_WRONGLY = [("look", '{"order": 7}'), ("refund", '{"order": "7'), ("shred", "{}")]


class Received(NamedTuple):
    by: str  # a model's name in its address, `webhook`, or a hub's id
    body: bytes

    @property
    def json(self):
        return orjson.loads(self.body)

    @property
    def texts(self):
        """Of each message to a model."""
        return [_text(message) for message in self.json["messages"]]

    @property
    def call(self):
        """The tool and the order, in a call to a hub."""
        params = self.json["params"]
        return params["name"], params["arguments"]["order"]


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _planned_calls(prompt):
    """A prompt such as `Do: look 1, look 2; refund 1` asks for two turns of tool calls."""
    for turn in filter(None, prompt.partition("Do: ")[2].split("; ")):
        if turn == "nonsense":
            yield TYPED_WRONGLY
        else:
            yield [(name, f'{{"order": "{order}"}}') for name, order in map(str.split, turn.split(", "))]


def _chunk(finish=None, **delta):
    body = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    usage = {"usage": {"prompt_tokens": 11, "completion_tokens": 7}} if finish else {}
    return b"data: %b\n\n" % orjson.dumps(body | usage)


class StandIns:
    def __init__(self):
        self.received = []
        self.holds = lambda received: False  # such a request waits for `released`
        self.held, self.released = [], asyncio.Event()
        self.unauthorized = set()  # orders for which a hub answers 401
        self.busy = 0  # how many of the next requests to a model get 503
        self.tools = {
            "look": {"description": "Look an order up.", "inputSchema": ORDER, "annotations": {"readOnlyHint": True}},
            "refund": {"description": "Refund an order.", "inputSchema": ORDER},
        }
        self.drifted = False  # the hub `depot` lists another schema
        self.app = web.Application()
        self.app.add_routes(
            [
                web.post("/models/{name}/chat/completions", self._complete),
                web.post("/webhook", self._webhook),
                web.post("/notices", self._notice),
                web.route("*", "/hubs/{name}", self._hub),
                web.get("/.well-known/oauth-protected-resource/hubs/bank", self._resource),
                web.get("/.well-known/oauth-authorization-server", self._provider),
                web.get("/authorize", self._authorize),
                web.post("/token", self._token),
            ]
        )

    async def _receive(self, by, request):
        self.received.append(received := Received(by, await request.read()))
        return received

    async def _wait_if_held(self, received):
        if self.holds(received):
            self.held.append(received)
            await self.released.wait()

    async def _complete(self, request):
        name = request.match_info["name"]
        received = await self._receive(name, request)
        messages, texts = received.json["messages"], received.texts
        prompt = [text for message, text in zip(messages, texts, strict=True) if message["role"] == "user"][-1]
        turn = sum(bool(message.get("tool_calls")) for message in messages)
        if self.busy:
            self.busy -= 1
            return web.Response(status=503, text="busy", headers={"Retry-After": "0"})
        if name == "keyed" and request.headers.get("Authorization") != f"Bearer {MODEL_KEY}":
            return web.Response(status=401, text="no key")
        if name == "broken" or (name == "tiring" and turn) or prompt == "Say something forbidden.":
            return web.Response(status=400, text="refused")

        finish, planned = "stop", list(_planned_calls(prompt))
        if "tools" in received.json and turn < len(planned):
            calls = [
                {"index": n, "id": f"call-{turn}-{n}", "type": "function", "function": {"name": f, "arguments": given}}
                for n, (f, given) in enumerate(planned[turn])
            ]
            first = _chunk(content="Let me see." if turn else None, reasoning_content=f"Thinking of turn {turn + 1}.")
            rest, finish = _chunk(tool_calls=calls), "tool_calls"
        else:
            text = self._answer(name, prompt, texts)
            first, rest = _chunk(content=text[:5], reasoning_content="Thinking."), _chunk(content=text[5:])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await self._wait_if_held(received)
        await response.write_eof(rest + _chunk(finish) + b"data: [DONE]\n\n")
        return response

    @staticmethod
    def _answer(name, prompt, texts):
        """It has a digest of all that the model was told, so a changed word shows in every later result."""
        if name == "supervisor" and "Sum them by shop" not in prompt:
            return orjson.dumps({"tasks": PLAN}).decode()
        if "vote: <name>" in prompt:
            return f"vote: {name if 'Split the vote' in prompt else 'critic'}"
        return f'{name} says "{sha256(orjson.dumps(texts)).hexdigest()[:12]}",\nwith é, 好 and 🙂, at some length.'

    async def _webhook(self, request):
        received = await self._receive("webhook", request)
        await self._wait_if_held(received)
        return web.Response(text=f"Filed {len(received.json['message'])} characters.")

    async def _notice(self, request):
        return web.Response()

    async def _hub(self, request):
        hub = request.match_info["name"]
        refusal = web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        if hub == "bank" and request.headers.get("Authorization") != f"Bearer {HUB_TOKEN}":
            return refusal
        if request.method != "POST":
            return web.Response(status=405)
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "initialize":
            info = {"name": hub, "version": "1"}
            outcome = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
        elif message["method"] == "tools/list":
            change = {"inputSchema": ORDER | {"required": []}} if hub == "depot" and self.drifted else {}
            outcome = {"result": {"tools": [{"name": name, **tool, **change} for name, tool in self.tools.items()]}}
        elif message["method"] == "tools/call":
            received = await self._receive(hub, request)
            tool, order = received.call
            if order in self.unauthorized:
                return refusal
            await self._wait_if_held(received)
            text = "There is no such order." if order == "lost" else f"{tool} {order}: done"
            outcome = {"result": {"content": [{"type": "text", "text": text}], "isError": order == "lost"}}
        else:
            outcome = {"error": {"code": -32601, "message": "Method not found"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **outcome})

    async def _resource(self, request):
        return web.json_response({"resource": f"{ADDRESS}/hubs/bank", "authorization_servers": [str(ADDRESS)]})

    async def _provider(self, request):
        return web.json_response(
            {
                "issuer": str(ADDRESS),
                "authorization_endpoint": f"{ADDRESS}/authorize",
                "token_endpoint": f"{ADDRESS}/token",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none"],
            }
        )

    async def _authorize(self, request):
        raise web.HTTPFound(URL(request.query["redirect_uri"]).with_query(code="code", state=request.query["state"]))

    async def _token(self, request):
        return web.json_response({"access_token": HUB_TOKEN, "token_type": "Bearer", "expires_in": 86400})


@asynccontextmanager
async def standing_in():
    """Take the address and the history file's folder, after any other process that has them."""
    async with filelock.AsyncFileLock(HISTORY.parent.with_suffix(".lock"), mode=0o666):
        shutil.rmtree(HISTORY.parent, ignore_errors=True)
        HISTORY.parent.mkdir()
        stand_ins = StandIns()
        runner = web.AppRunner(stand_ins.app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, ADDRESS.host, ADDRESS.port).start()
            yield stand_ins
        finally:
            await runner.cleanup()
            shutil.rmtree(HISTORY.parent)
