"""A run as its strategy sees it: agents to ask, and an account to keep. No HTTP, no storage."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec import Struct

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.prompts import PROMPTS, render
from agentlog.catalog.setup import Setup
from agentlog.engine.journal import Journal
from agentlog.engine.steps import Halt, Outcome, Paused, Step
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.log.events.runs import Wait
from agentlog.outbound.calls import CallFacts, Listener, Reply
from agentlog.projections.memory import Memory

if TYPE_CHECKING:
    from agentlog.engine.approvals import Approvals

T = TypeVar("T")

# Text in pieces. Pass an earlier reply or the prompt as a piece of its own, and the log refers to it without a copy.
Pieces = Sequence[str]


class Asker(Protocol):
    approvals: "Approvals | None"  # a replay has none

    async def ask(self, run: "Run", step: str, agent: AnyAgent, message: Pieces, answering: bool) -> Outcome: ...


class Run(Struct):
    journal: Journal
    asker: Asker
    setup: Setup
    prompt: str
    memory: Memory  # the conversation so far
    rounds: list[Json] = []  # recorded with the result, also when there is no answer
    notes: list[str] = []  # likewise: what was odd, and how it was handled
    remarks: set[str] = set()  # notes from branches, which may be parallel and so have no order
    cut: Outcome | None = None  # the reply that was to be the answer, if it was not whole
    incomplete: set[str] = set()  # the replies that were accepted although they are not whole
    structured: set[str] = set()  # and those that fit their agent's `output_schema`
    failures: list[Outcome] = []  # of the questions that got no reply
    locks: dict[str, asyncio.Lock] = {}  # for steps that several branches share
    uses: dict[str, Setup] = {}  # what its python agents may ask
    prefix: str = ""  # of its steps' names, if a python agent asked for it

    async def ask(self, step: str, agent: AnyAgent, message: Pieces, *, answering: bool = False) -> Outcome:
        """`answering` says that this reply will be the run's answer, so that partners may watch it arrive."""
        if (chars := sum(map(len, message))) > limits.PROMPT_CHARS:
            return Outcome(error=f"the message would be longer than {limits.PROMPT_CHARS} characters")
        if agent.models:
            chars += self.memory.size(agent.id)
        await self.journal.reserve(chars)
        try:
            outcome = await self.asker.ask(self, self.prefix + step, agent, message, answering and not self.prefix)
        finally:
            self.journal.release(chars)
        if outcome.error is not None:
            self.failures.append(outcome)
        if answering and outcome.cut:
            self.cut = outcome
        if outcome.data and "incomplete" in outcome.data:
            self.remarks.add(f"the reply in {step} is not whole, and was accepted: {outcome.data['incomplete']}")
            self.incomplete.add(outcome.text)
        if outcome.data and "fits" in outcome.data:
            self.structured.add(outcome.text)
        return outcome

    async def ask_all(
        self, place: str, message: Callable[[AnyAgent], Pieces], shown: Json, *, concluding: bool = False
    ) -> dict[str, str]:
        """Ask every agent at once. Returns the replies of those that answered, by name and in the team's order.

        `shown` gets every outcome in that order too, and does so also when the run is stopped halfway.
        `concluding` says that these replies, together, will be the run's answer.
        """
        agents = self.setup.agents
        answering = concluding and len(agents) == 1
        outcomes: dict[str, Outcome] = {}

        async def ask(agent: AnyAgent) -> None:
            outcomes[agent.name] = await self.ask(f"{place}/{agent.name}", agent, message(agent), answering=answering)

        try:
            await together(map(ask, agents))
        finally:
            shown.update({agent.name: outcomes[agent.name].shown for agent in agents if agent.name in outcomes})
        replies = {name: reply for name, reply in shown.items() if isinstance(reply, str)}
        if concluding and not replies:
            self.cut = next((outcomes[agent.name] for agent in agents if outcomes[agent.name].cut), None)
        return replies

    async def sleep(self, step: str, seconds: float) -> None:
        """Wait, across restarts, with the run out of memory. The time counts from the step's first attempt."""
        await self.journal.step(sleep_step(self.journal, self.prefix + step, seconds))

    def call_facts(self, step: str) -> CallFacts:
        record = self.journal.record
        conversation = record.accepted.envelope["conversation"]
        return CallFacts(record.id, conversation, record.origin.app, record.idempotency_key(step))

    async def approve(
        self, step: str, request: Json, *, agent: AnyAgent | None = None, tool: str | None = None, seconds: float = 0
    ) -> Outcome:
        """Wait, like `sleep`, until a person has decided on exactly this request. The outcome's `error` is a refusal.

        Its `text` is their reason, and its `data` has `decision` and `actor`. It has no `data` if too many approvals
        were waiting for this one to be asked. Without `seconds`, it expires after the server's `approval_seconds`.
        """

        async def act(body: Json, listener: Listener) -> Reply:
            assert self.asker.approvals, "only a live run acts"
            raise Paused(await self.asker.approvals.request(self.journal, step, seconds))

        return await self.journal.step(Step(step, "approval", request, act, agent=agent, tool=tool, leaves=False))

    def render(self, prompt: str, **values: str | Pieces) -> list[str]:
        """One of the prompts that the run is pinned to. Give text that is on the record as a list, so it is not copied.

        A prompt that is newer than the run is taken from today's.
        """
        pinned = self.setup.prompts
        return render(pinned[prompt] if prompt in pinned else PROMPTS[self.setup.strategy][prompt], values)

    def passed_on(self, text: str) -> str:
        """As much of one agent's reply as another may see."""
        return text[: self.setup.context.max_chars]

    def joined(self, pieces: Pieces) -> Json:
        """Stands for the pieces as one text in `rounds`, without copying them."""
        return {"$text": self.journal.packer.parts(pieces)}


def sleep_step(journal: Journal, name: str, seconds: float, in_memory: float = 0) -> Step:
    """It pauses the run, unless no more than `in_memory` seconds of it are left."""

    async def act(body: Json, listener: Listener) -> Reply:
        until = journal.record.steps[step.name][0].started.at + round(seconds * SECOND)
        left = (until - now()) / SECOND
        if left > in_memory:
            raise Paused(Wait(wait="sleep", until=until))
        if left > 0:
            await journal.until_stopped(asyncio.sleep(left))
        return Reply("")

    step = Step(name, "sleep", {"seconds": seconds}, act, leaves=False)
    return step


def paragraphs(texts: Iterable[str]) -> list[str]:
    """The texts, with a blank line between each two."""
    return [piece for text in texts for piece in ("\n\n", text)][1:]


async def together(branches: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the branches in parallel, and give their results in order.

    Every branch settles before any error is raised, so that no outcome is lost and timing decides nothing.
    """
    branches = list(branches)
    if len(branches) == 1:  # with no task in between, one step's outcome and the next one's intent share a commit
        return [await branches[0]]
    results = await asyncio.gather(*branches, return_exceptions=True)
    if errors := [result for result in results if isinstance(result, BaseException)]:
        try:
            raise most_urgent(errors)
        finally:
            results.clear()  # or the error's traceback would form a cycle, and keep the run's text in memory
            errors.clear()
    return results  # type: ignore[return-value]


def most_urgent(errors: Iterable[BaseException]) -> BaseException:
    return min(errors, key=_precedence)


def _precedence(error: BaseException) -> tuple[int, int]:
    """A fault comes first, then a verdict, then a wait that the caller must hear of, then the shortest wait."""
    if isinstance(error, Paused):
        return (2 if error.wait["wait"] == "authorization" else 3), error.wait["until"]
    return (1 if isinstance(error, Halt) else 0), 0
