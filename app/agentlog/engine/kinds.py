"""The kinds of agent. Each is a function from a question to the step that asks it, listed in `AGENT_KINDS`.

A `fallback` is not here, since it only stands for its backends.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agentlog import limits
from agentlog.catalog.agents import (
    PROVIDERS,
    AnyAgent,
    CliAgent,
    EchoAgent,
    HttpAgent,
    MockAgent,
    ModelAgent,
    PythonAgent,
)
from agentlog.engine.cache import ResponseCache
from agentlog.engine.run import Run, paragraphs
from agentlog.engine.steps import ModelCall, Step
from agentlog.engine.structured import problems
from agentlog.engine.tool_loop import Transcript
from agentlog.log.events import Json
from agentlog.log.references import joined, parsed
from agentlog.messages import Message, ModelRequest
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.outbound.protocols import PROTOCOLS
from agentlog.outbound.verdicts import judged
from agentlog.projections.memory import Recalled

if TYPE_CHECKING:
    from agentlog.hubs.dispatch import Dispatcher
    from agentlog.outbound.agents import AgentClient


class Question(Struct):
    run: Run
    step: str
    holder: AnyAgent  # the agent that was asked: the one that answers, or the fallback that it is a backend of
    message: str
    transcript: Transcript | None  # in a tool loop
    client: "AgentClient | None"
    dispatcher: "Dispatcher | None"
    cache: ResponseCache
    recalled: Recalled  # the earlier turns that a model is to see

    @property
    def live(self) -> "AgentClient":
        assert self.client, "only a live run acts"
        return self.client

    def seconds(self, own: float | None) -> float:
        """An agent's own timeout can only shorten the run's."""
        return min(self.run.setup.timeout, own or self.run.setup.timeout)


def _echo(question: Question, agent: EchoAgent) -> Step:
    async def act(body: Json, listener: Listener) -> Reply:
        return Reply(f"{agent.name} echo: {body['message']}")

    return Step(question.step, agent.kind, {"message": question.message}, act, None, agent, leaves=False)


def _mock(question: Question, agent: MockAgent) -> Step:
    async def act(body: Json, listener: Listener) -> Reply:
        if agent.delay:
            await asyncio.sleep(agent.delay)
        # Splitting keeps braces in a name or a message as text, and lets the reply be measured before it is made.
        pieces = [piece.replace("{name}", agent.name) for piece in agent.message_template.split("{msg}")]
        if sum(map(len, pieces)) + len(question.message) * (len(pieces) - 1) > limits.OUTPUT_BYTES:
            raise CallFailed(f"the agent's reply is longer than {limits.OUTPUT_BYTES} bytes")
        return Reply(question.message.join(pieces))

    asks = {"template": agent.message_template, "message": question.message}
    return Step(
        question.step, agent.kind, asks, act, question.seconds(None) if agent.delay else None, agent, leaves=False
    )


def _http(question: Question, agent: HttpAgent) -> Step:
    async def act(body: Json, listener: Listener) -> Reply:
        facts = question.run.call_facts(question.step)
        return await question.live.post(agent, question.holder, body["message"], facts)

    asks, seconds = {"message": question.message}, question.seconds(agent.timeout)
    return Step(question.step, agent.kind, asks, act, seconds, agent, writes=not agent.retry_safe)


def _cli(question: Question, agent: CliAgent) -> Step:
    async def act(body: Json, listener: Listener) -> Reply:
        return await question.live.run_program(agent, body["message"])

    asks = {"command": [agent.command, *agent.args], "message": question.message}
    return Step(
        question.step, agent.kind, asks, act, question.seconds(agent.timeout), agent, writes=not agent.retry_safe
    )


def _model(question: Question, agent: ModelAgent) -> Step:
    async def act(body: Json, listener: Listener) -> Reply:
        completion = await question.live.complete(agent, question.holder, body, listener)
        return judged(completion, request, accept_incomplete=agent.accept_incomplete)

    def is_worth_keeping(reply: Reply) -> bool:
        is_unfit = holder.output_schema and problems(holder.output_schema, reply.text)
        return not is_unfit and "incomplete" not in (reply.data or {})

    run, holder, transcript = question.run, question.holder, question.transcript
    instructions = [agent.system_prompt or holder.system_prompt, *(s.instructions for s in run.setup.skills_of(holder))]
    schema = None
    if holder.output_schema and (schema_text := holder.output_schema_text):
        schema = parsed(holder.output_schema, schema_text)
        instructions.append(joined(run.render("output_schema", schema=[schema_text])))
    request = ModelRequest(
        model=agent.model_name,
        system=joined(paragraphs(filter(None, instructions))),
        messages=[
            *question.recalled.messages,
            Message("user", (question.message,)),
            *(transcript.turns if transcript else ()),
        ],
        tools=transcript.tools if transcript else [],
        temperature=agent.temperature,
        max_tokens=agent.token_limit,
        extra=agent.extra_body,
        output_schema=schema,
        history=question.recalled.history,
    )
    encode = partial(PROTOCOLS[agent.api_name].encode, agent=agent)
    call = ModelCall(request, encode)
    seconds = question.seconds(agent.timeout)
    step = Step(question.step, agent.kind, request.identity(), act, seconds, agent, agent.retries, model=call)
    step.memory, step.billed = question.recalled.recorded, (agent.model_name, agent.price)
    if transcript:
        step.after, step.is_extended = transcript.last_step, bool(request.tools)
    if not transcript and (agent.cache if run.setup.cache is None else run.setup.cache):
        admission = run.journal.record.accepted.envelope
        session = admission["conversation"] if "session" in admission else ""
        key = admission["owner"], session, agent.id, agent.base_url or agent.kind, step.digest
        question.cache.serve(step, key, is_worth_keeping)
    return step


def _python(question: Question, agent: PythonAgent) -> Step:
    from agentlog.engine.python.agent import python_step  # only those who have such agents load its parts

    return python_step(question, agent)


AGENT_KINDS: dict[str, Callable[[Question, Any], Step]] = {
    "echo": _echo,
    "mock": _mock,
    "http": _http,
    "cli": _cli,
    "python": _python,
    **dict.fromkeys(PROVIDERS, _model),
}
