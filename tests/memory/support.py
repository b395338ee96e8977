"""A conversation, and what its model was sent."""

import orjson
from aiohttp import web

from agentlog.audit.replay import replay_stored
from tests.audit import independent
from tests.audit.support import export
from tests.support.logs import all_rows


class Conversation:
    def __init__(self, server, partner, agent):
        self.server, self.partner, self.agent = server, partner, agent
        self.runs, self.where = [], {}

    @classmethod
    async def begin(cls, server, agent="bot"):
        return cls(server, await server.partner(), agent)

    async def say(self, message, **options):
        result = await self.partner.call(self.agent, message, **self.where, **options)
        self.where = {"conversationId": result["conversationId"]}
        self.runs.append(result["runId"])
        return result

    async def check_the_record(self, model, folder):
        """Every turn replays, and a stranger rebuilds every request from the last one's export."""
        async with self.server.location.open(write=False) as store:
            assert {(await replay_stored(store, run)).verdict for run in self.runs} == {"identical"}
        rebuilt = independent.requests((await export(self.server, self.runs[-1], folder)).read_bytes())
        assert sorted(body for kind, body in rebuilt if kind == "openai") == sorted(map(orjson.dumps, model.requests))


async def stored(server):
    """Each stream's envelopes and payloads, end to end."""
    streams = {}
    async with server.location.open(write=False) as store:
        for row in await all_rows(store):
            streams[row.stream] = streams.get(row.stream, b"") + row.envelope.encode() + (row.payload or b"")
    return streams


def sent(body):
    """A request's messages in short: a call as its name and arguments, and anything else as its text."""
    return [
        [tuple(call["function"].values()) for call in message.get("tool_calls", ())] or message["content"]
        for message in body["messages"]
    ]


def refusal(code, message, status=400, **headers):
    return web.json_response({"error": {"code": code, "message": message}}, status=status, headers=headers)


def with_context(chars, reply=lambda body: "Yes."):
    """A model that refuses messages that are longer than this in all."""

    def answer(body):
        if sum(len(message["content"] or "") for message in body["messages"]) > chars:
            return refusal("context_length_exceeded", "This model's maximum context length is exceeded.")
        return reply(body)

    return answer
