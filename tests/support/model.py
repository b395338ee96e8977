"""An OpenAI-compatible server that replies as it is told, however oddly, and refuses what every provider refuses."""

import asyncio

import orjson
from aiohttp import web

from tests.support.rules import Refusal, check_chat
from tests.support.waiting import until

DONE = b"data: [DONE]\n\n"
CUT = object()  # drops the connection


def chunk(content=None, *, finish=None, usage=None, **delta):
    delta |= {} if content is None else {"content": content}
    body = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return body | ({"usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}} if usage else {})


def says(text, usage=(10, 5)):
    return [chunk(text), chunk(finish="stop", usage=usage), DONE]


def whole(items, model):
    """The same reply, for a request that does not ask for a stream."""
    chunks = [item for item in items if isinstance(item, dict)]
    deltas = [each["choices"][0]["delta"] for each in chunks]
    message = {"role": "assistant", "content": "".join(delta.get("content", "") for delta in deltas) or None}
    if calls := [call for delta in deltas for call in delta.get("tool_calls", ())]:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": chunks[-1]["choices"][0]["finish_reason"]}
    usage = chunks[-1]["usage"] | {"total_tokens": sum(chunks[-1]["usage"].values())}
    return {"id": "c1", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


class Model:
    """Each request takes the next reply in `script`, and `default` once there are none.

    A reply is a `web.Response`, text, a function from the request's body to a reply, or a list of: text (one
    chunk), a dict (one chunk, as it is), bytes (as they are), a number (a pause), an `asyncio.Event` or a function
    (a wait until it is set or true), CUT.
    """

    def __init__(self):
        self.url = None
        self.script = []
        self.default = lambda body: f"re: {body['messages'][-1]['content']}"
        self.requests, self.headers = [], []
        self.open = 0  # requests under way
        self.app = web.Application(client_max_size=2**26)
        self.app.router.add_post("/v1/chat/completions", self._complete)

    def agent(self, name="bot", **fields):
        """It says how its model writes, or else its first reply would not be streamed."""
        own = {"name": name, "kind": "openai", "base_url": self.url, "model": name, "starts_in_reasoning": False}
        return own | fields

    def hold(self, before="Hel", after="lo"):
        """Script a reply that stops in the middle until the returned event is set."""
        release = asyncio.Event()
        self.script.append([before, release, *says(after)])
        return release

    async def _complete(self, request):
        body = orjson.loads(await request.read())
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            check_chat(body)
        except Refusal as refusal:
            return web.json_response({"error": {"message": str(refusal)}}, status=400)
        reply = self.script.pop(0) if self.script else self.default
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, web.Response):
            return reply
        if not body.get("stream"):
            return web.json_response(whole(says(reply) if isinstance(reply, str) else reply, body["model"]))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.open += 1
        try:
            await response.prepare(request)
            for item in says(reply) if isinstance(reply, str) else reply:
                if item is CUT:
                    request.transport.close()
                    break
                if isinstance(item, asyncio.Event):
                    await item.wait()
                elif callable(item):
                    await until(item)
                elif isinstance(item, int | float):
                    await asyncio.sleep(item)
                else:
                    item = chunk(item) if isinstance(item, str) else item
                    await response.write(item if isinstance(item, bytes) else b"data: %b\n\n" % orjson.dumps(item))
        except ConnectionError:
            pass
        finally:
            self.open -= 1
        return response
