"""Which run a chat completion means, and which conversation. Its client names neither.

In doubt, nothing is shared: a retry that could mean several runs is refused, and a history that could mean several
conversations begins a new one.
"""

import os

import orjson

from agentlog import limits
from agentlog.catalog.entries import App
from agentlog.catalog.state import Offer
from agentlog.engine.admission import Admitted, Submission
from agentlog.engine.records import load_record
from agentlog.errors import Code, Refused
from agentlog.log.chats import last_with_fingerprint, open_to_continue
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.log.origin import Origin
from agentlog.log.runs import RunRow
from agentlog.runtime.runtime import Runtime
from agentlog.web.chat.request import ChatMessage, ChatRequest, given_turns


class Matcher:
    def __init__(self, runtime: Runtime, app: App, offer: Offer, chat: ChatRequest) -> None:
        self._runtime, self._app, self._offer, self._chat = runtime, app, offer, chat

    async def admit(self, body: Json, key: str | None, *, is_retry: bool) -> Admitted:
        """Start the request's run, or find it. Raises `Refused`."""
        try:
            rest = orjson.dumps([key, body | {"messages": None}], option=orjson.OPT_SORT_KEYS).decode()
        except orjson.JSONEncodeError:  # it reads deeper nesting than it writes
            raise Refused(Code.INVALID_REQUEST) from None
        fingerprint = self._digest(self._chat.messages) + self._runtime.keys.digest("chat options", rest)[:16]
        if key:
            return await self._submit(fingerprint, key, fingerprint)
        # A retry may overtake its first attempt's commit. So equal requests that see the same newest run claim one
        # requestId, each with an identity of its own: the loser gets a conflict, and a retry then finds the winner.
        is_contested = False
        while True:
            equal = await last_with_fingerprint(self._runtime.store, fingerprint, 2 if is_retry else 1)
            if is_retry and (recent := [run for run in equal if _is_recent(run)]):
                if len(recent) > 1:
                    raise Refused(Code.AMBIGUOUS_RETRY)
                return Admitted(await self._runtime.store.read(recent[0].id), fresh=False)
            unique = os.urandom(16).hex()
            request_id = f"chat-{unique}" if is_contested else f"chat-{fingerprint}-{equal[0].id if equal else 0}"
            try:
                return await self._submit(fingerprint, request_id, unique)
            except Refused as refusal:
                if refusal.code != Code.IDEMPOTENCY_CONFLICT:
                    raise
                is_contested = True

    async def _submit(self, fingerprint: str, request_id: str, identity: str) -> Admitted:
        """`identity` is what another request with this `request_id` must repeat to count as a retry."""
        chat, sides = self._chat, self._chat.sides()
        submission = Submission(
            origin=Origin.partner(self._app.id, self._app.company),
            message=sides[-1],
            setup=self._offer.setup,
            request_id=request_id,
            input=identity,
            subject=chat.user,
            labels=chat.labels,
            fingerprint=fingerprint,
        )
        if chat.user and len(sides) > 1 and (previous := await self._previous_turn(sides[-2])):
            submission.conversation, submission.follows = previous.conversation, previous.turn
            try:
                return await self._runtime.submit(submission)
            except Refused as refusal:  # another request has continued it meanwhile
                if refusal.code != Code.CONVERSATION_NOT_FOUND:
                    raise
                submission.conversation = submission.follows = None
        submission.turns = given_turns(sides)
        return await self._runtime.submit(submission)

    async def _previous_turn(self, answer: str) -> RunRow | None:
        """The one run that was sent this history, and gave its last answer."""
        store, digest = self._runtime.store, self._digest(self._chat.before_last_answer())
        candidates, matching = await open_to_continue(store, digest, limits.CHAT_CANDIDATES + 1), []
        if len(candidates) > limits.CHAT_CANDIDATES:
            return None
        for run in candidates:
            record = await load_record(store, run.id)
            if record and not record.erased and (record.answer or "").strip() == answer.strip():
                matching.append(run)
        return matching[0] if len(matching) == 1 else None

    def _digest(self, messages: list[ChatMessage]) -> str:
        """Clients trim what they send back, so space around a text does not count."""
        trimmed = [(role, text.strip()) for role, text in messages]
        whole = orjson.dumps([self._app.id, self._offer.display.id, self._chat.user, trimmed])
        return self._runtime.keys.digest("chat", whole.decode())


def _is_recent(run: RunRow) -> bool:
    ended_at = None if run.status == "paused" else run.finished_at
    return ended_at is None or now() - ended_at < limits.CHAT_RETRY_SECONDS * SECOND
