"""Fitting a conversation into a model's context, whose size shows only when the model refuses a request.

The question is then asked again, as a new step, with fewer of the oldest turns. What was found goes on the run's end,
so that later turns start from it.
"""

from collections.abc import Awaitable, Callable, Iterator

from agentlog.catalog.agents import ModelAgent
from agentlog.engine.steps import Outcome
from agentlog.engine.tool_loop import Transcript
from agentlog.messages import ToolCall
from agentlog.projections.memory import Memory, Recalled, room_key, size_of

# After each refusal, the share of the history that is kept. These are part of version 2 of the rule `memory`.
SHARES = (0.75, 0.5, 0.25, 0.125, 0)


class Fitting:
    """For one question to an agent, with all the turns of its tool loop.

    It takes nothing from the run's other questions, which may be parallel, since timing must decide nothing.
    """

    def __init__(self, memory: Memory, holder_id: str, message: str) -> None:
        self._memory, self._holder_id, self._message = memory, holder_id, message
        self._rooms = memory.rooms

    async def ask(
        self,
        place: str,
        agent: ModelAgent,
        transcript: Transcript | None,
        take_step: Callable[[str, Recalled], Awaitable[Outcome]],
    ) -> tuple[Outcome, str]:
        """The outcome, and the name of the step that had it."""
        memory, key = self._memory, room_key(agent)
        caller = self._holder_id if transcript and transcript.tools else None  # no tools, so no earlier calls
        room = self._rooms.get(key)
        recalled = memory.recall(caller, None if room is None else room - self._rest(transcript))
        name, refused = place, 0
        outcome = await take_step(name, recalled)
        for n, share in enumerate(SHARES, 1):
            if not (outcome.too_long and recalled.messages and memory.whole_turns):
                break
            name, refused = f"{place}/shorter/{n}", recalled.size
            recalled = memory.recall(caller, int(refused * share))
            outcome = await take_step(name, recalled)
        if outcome.error is None:
            memory.omitted = max(memory.omitted, recalled.omitted)
            if refused:
                rest = self._rest(transcript)
                room = max(recalled.size + rest, int((refused + rest) * SHARES[0]))
                self._rooms = self._rooms | {key: room}
                memory.learned[key] = min(room, memory.learned.get(key, room))
        return outcome, name

    def _rest(self, transcript: Transcript | None) -> int:
        """The size of the messages that cannot be left out."""

        def texts() -> Iterator[str]:
            yield self._message
            for message in transcript.turns if transcript else ():
                for part in message.parts:
                    yield part if isinstance(part, str) else part.arguments if isinstance(part, ToolCall) else part.text

        return size_of(texts())
