"""Which models may begin a reply in reasoning, with no opening tag.

Nothing tells such reasoning from an answer until `</think>` comes. So a model's text is held back until its replies
have shown that it writes none. The store keeps, for each model, how many more plain replies that takes. If that is
lost, one more reply is held back.
"""

import hashlib
import logging
import re
from contextlib import suppress

import orjson

from agentlog.catalog.agents import ModelAgent
from agentlog.errors import Unavailable
from agentlog.log.marks import read_mark, set_mark
from agentlog.log.store import Store
from agentlog.outbound.decoding import Decoder

logger = logging.getLogger(__name__)

# More than one, since some models skip their reasoning now and then. Not for ever, since a caller can have any model
# write the tag.
PLAIN_REPLIES_AFTER_REASONING = 10
_REASONERS = re.compile(r"deepseek-r1|qwq|thinking", re.IGNORECASE)  # their chat templates write the opening tag
_CLOSED_MODELS = re.compile(r"([\w-]+/)?(gpt-\d|o\d($|-)|claude-|gemini-)")  # their makers keep reasoning apart


class ReasoningHabits:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._plain: set[str] = set()  # the marks of those that stream, so that their calls need no query

    async def prepare(self, agent: ModelAgent, decoder: Decoder) -> None:
        """Have the decoder hold the text back, unless the model is known to begin with its answer."""
        if agent.starts_in_reasoning or (mark := _mark(agent)) in self._plain:
            return
        stored = await read_mark(self._store, mark)
        if stored is None and (needed := _assumed(agent)):
            # A model whose replies are always cut never shows how it writes, and its agent would never answer.
            decoder.hold_back_text(trust_cut_text=agent.accept_incomplete and needed == 1)
        elif stored:
            decoder.hold_back_text()
        else:
            self._plain.add(mark)

    async def learn(self, agent: ModelAgent, decoder: Decoder) -> None:
        """Note what a reply has shown."""
        if agent.starts_in_reasoning or decoder.began_in_reasoning is None:
            return
        mark = _mark(agent)
        if decoder.began_in_reasoning and mark in self._plain:
            self._plain.remove(mark)
            logger.warning("agent %s wrote reasoning with no <think>: give it starts_in_reasoning: true", agent.name)
        with suppress(Unavailable):  # the reply has been paid for
            stored = await read_mark(self._store, mark)
            before = _assumed(agent) if stored is None else stored
            needed = PLAIN_REPLIES_AFTER_REASONING if decoder.began_in_reasoning else max(before - 1, 0)
            if needed != stored:
                await set_mark(self._store, mark, needed)


def _assumed(agent: ModelAgent) -> int:
    """How many plain replies must come first, from a model that has given none."""
    if agent.starts_in_reasoning is False or agent.at_provider:
        return 0
    if _REASONERS.search(agent.model_name):
        return PLAIN_REPLIES_AFTER_REASONING
    return 0 if _CLOSED_MODELS.match(agent.model_name) else 1


def _mark(agent: ModelAgent) -> str:
    """`extra_body` may switch reasoning on. What one agent says of its model does not count for another."""
    model = [agent.kind, agent.base_url, agent.api_name, agent.model_name, agent.extra_body, agent.starts_in_reasoning]
    return f"reasoning/{hashlib.sha256(orjson.dumps(model)).hexdigest()[:32]}"
