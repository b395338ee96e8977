"""Forks: a new run that takes its parent's outcomes up to a chosen step, and goes on live from there."""

from functools import partial
from typing import cast

from pydantic import TypeAdapter

from agentlog.audit.chain import Tampered
from agentlog.audit.redefinition import redefined
from agentlog.audit.source import Source
from agentlog.catalog.agents import AGENT, AnyAgent, EchoAgent, MockAgent
from agentlog.catalog.config import Config
from agentlog.catalog.entries import Budget, SkillVersion
from agentlog.catalog.fields import Definition, restored
from agentlog.catalog.problems import suggestion, validate
from agentlog.catalog.sealing import Sealer, written
from agentlog.catalog.setup import Setup
from agentlog.engine.admission import MakeJournal, Submission
from agentlog.engine.engine import Engine
from agentlog.engine.live import LiveJournal, Permission
from agentlog.engine.steps import Outcome, Step, Stopped
from agentlog.engine.team.runs import Described
from agentlog.errors import Code, UserError
from agentlog.log.appender import Appender
from agentlog.log.events.runs import METERED, STEP_FAILED, Effort, Failure, Success, Text, Usage
from agentlog.log.evidence import turns
from agentlog.log.origin import Origin
from agentlog.log.store import Store
from agentlog.projections.record import Attempt, Record


class Changes(Definition):
    """Where a fork leaves its parent, and how."""

    at: str  # a step's name
    prompt: str | None = None  # the run's message
    system_prompt: str | None = None  # of the step's agent, like `model`
    model: str | None = None
    result: str | None = None  # stands for the step's outcome, so that it is not taken
    allow_writes: bool = False


def changeable(parent: Record, attempt: Attempt) -> dict[str, str]:
    """What a fork at this step may change, as it is recorded, by the names in `Changes`."""
    values = {"prompt": parent.accepted.payload["text"]}
    for agent in Setup.restore(parent.accepted.payload["setup"]).agents:
        for model in agent.models:
            if model.id == attempt.started.payload.get("agent"):
                values |= {"model": model.model_name, "system_prompt": model.system_prompt or ""}
    return values


def is_settled(attempt: Attempt) -> bool:
    """Whether it has an outcome that another run can be given."""
    return bool(attempt.finished) or attempt.reason in ("error", "timeout", "incomplete")


class ReusingJournal(LiveJournal):
    """Some outcomes come from elsewhere. Each is copied, so that the run replays and exports by itself."""

    def abandon(self, step: Step) -> None:
        """A read that was cancelled before its turn is recorded, or a replay would give it an equal call's result."""
        record = self.record
        if not (step.name in record.steps or step.writes or record.stopped or record.ended or self.appender.failure):
            self.record_intent(step, step.body(), "parent")
        super().abandon(step)

    def give(self, step: Step, text: Text) -> None:
        self.record_intent(step, step.body(), "given")
        self.record_reply(Success(step=step.name, ms=0), text)

    def copy(self, step: Step, attempt: Attempt, usage: Usage | None = None) -> None:
        self.record_intent(step, step.body(), "parent")
        effort = Effort(step=step.name, ms=0, usage=usage) if usage else Effort(step=step.name, ms=0)
        if attempt.finished:
            self.record_reply(cast(Success, effort), attempt.finished.payload)
        elif failed := attempt.failed:
            failure = cast(Failure, {**effort, "reason": failed.envelope["reason"]})
            if "too_long" in failed.envelope:
                failure["too_long"] = True
            self.append(STEP_FAILED, failure, failed.payload)


class ForkJournal(ReusingJournal):
    """Steps that began before the chosen one are reused. So are later ones that still ask the same thing."""

    def __init__(
        self,
        record: Record,
        appender: Appender,
        budget: Budget,
        forbidden: Permission,
        parent: Source,
        changes: Changes,
    ) -> None:
        super().__init__(record, appender, budget, forbidden)
        self.parent, self.changes = parent, changes

    @property
    def precedent(self) -> Record:
        return self.parent.record

    def would_take(self, step: Step) -> bool:
        has_outcome = self.changes.result is not None if step.name == self.changes.at else self._reusable(step)
        return not has_outcome and (self.changes.allow_writes or not step.writes)

    async def unrecorded(self, step: Step) -> Outcome:
        if self.record.stopped:
            raise Stopped
        if step.kind == "approval":  # only a person gives one, and only for the run that asks
            return await super().unrecorded(step)
        if step.name == self.changes.at:
            if self.changes.result is not None:
                self.give(step, Text(text=self.changes.result))
                return await self.step(step)
        elif attempt := self._reusable(step):
            self.copy(step, attempt)
            return await self.step(step)
        if step.writes and not self.changes.allow_writes:
            self.stop(Code.EXECUTION_FAILED, _would_write(step.name))
            raise Stopped
        return await super().unrecorded(step)

    def _reusable(self, step: Step) -> Attempt | None:
        steps, lists_tools = self.parent.record.steps, step.kind == "tools"
        if step.nests:
            return None  # the steps inside it are reused one by one
        if not (attempts := steps.get(step.name)) or (lists_tools and self.parent.foreign):
            return None  # a file does not get to say which tools there are
        last = attempts[-1]
        earlier = not lists_tools and attempts[0].started.seq < steps[self.changes.at][0].started.seq
        return last if is_settled(last) and (earlier or step.is_asked_by(last)) else None


async def start_fork(engine: Engine, source: Source, changes: Changes, actor: str, config: Config | None = None) -> str:
    """Returns the fork's id once it is on disk. `config` gives changed definitions, and leaves the catalog alone."""
    parent = source.record
    chosen = _chosen_attempt(parent, changes)
    setup, recorded = await fork_setup(engine, source, config), Setup.restore(parent.accepted.payload["setup"])
    submission = Submission(
        origin=Origin.fork(parent.id, None if source.foreign else parent.origin.app, actor),
        message=parent.accepted.payload["text"] if changes.prompt is None else changes.prompt,
        setup=_retuned(setup, recorded, chosen, changes),
        turns=[turn for turn in source.memory.values() if turn],
        fork=None if source.foreign else changes.model_dump(include={"at", "result", "allow_writes"}),
        journal=partial(ForkJournal, parent=source, changes=changes),
    )
    inherit_subject(submission, source)
    await refuse_erased_text(engine.store, source)
    return (await engine.submit(submission)).run_id


async def fork_setup(engine: Engine, source: Source, config: Config | None) -> Setup:
    """The definitions under which a recorded run can go on in this engine."""
    parent = source.record
    setup = Setup.restore(parent.accepted.payload["setup"])
    if source.foreign:  # anyone can write a file, so its definitions are validated like any others that are new here
        setup = validate(TypeAdapter(Setup), setup.recorded).with_each_part(partial(_local, engine, config or Config()))
    if config:
        setup = await with_sealed_keys(engine, redefined(config, parent, setup), config)
    return setup


def inherit_subject(submission: Submission, source: Source) -> None:
    parent = source.record
    if source.foreign:  # its digest of the subject was made with another key
        about = validate(
            TypeAdapter(Described), {key: parent.accepted.payload.get(key) for key in Described.model_fields}
        )
        submission.subject, submission.labels = about.subject, about.labels
    else:
        submission.inherits = parent.accepted


async def refuse_erased_text(store: Store, source: Source) -> None:
    """An export, or a source that was read a while ago, may hold what this log has erased since."""
    if run_id := await erased_run_in(store, source):
        raise UserError(f"run {run_id} has been erased, and the fork would bring its text back")


async def erased_run_in(store: Store, source: Source) -> str | None:
    for run in await turns(store, source.record.accepted.envelope["conversation"]):
        if run.erased and (run.id == source.record.id or source.memory.get(run.turn)):
            return run.id
    return None


async def journal_after_wait(store: Store, fork: Record) -> MakeJournal | None:
    """None if its parent came from a file, or has been erased or altered: it could not tell which writes that made."""
    changes = fork.accepted.payload.get("fork")
    if not (changes and fork.origin.parent):
        return None
    try:
        parent = await Source.stored(store, fork.origin.parent)
    except Tampered:
        return None
    return None if parent.record.erased else partial(ForkJournal, parent=parent, changes=restored(Changes, changes))


def _would_write(step: str) -> str:
    return f"step {step} may change something elsewhere: allow that with --allow-writes, or give its --result"


def _chosen_attempt(parent: Record, changes: Changes) -> Attempt:
    if parent.erased:
        raise UserError(f"run {parent.id} has been erased")
    if changes.at not in parent.steps:
        nearest = suggestion(changes.at, parent.steps) or "; `agentlog trace` lists its steps"
        raise UserError(f"the run has no step {changes.at!r}{nearest}")
    chosen = parent.steps[changes.at][-1]
    if chosen.started.envelope["kind"] == "tools" and changes.result is not None:
        raise UserError(f"step {changes.at} reads a hub's list of tools, so no text can stand for it")
    if chosen.started.envelope["kind"] == METERED:
        raise UserError(f"step {changes.at} is part of step {changes.at.rsplit('/', 2)[0]}: fork at that one")
    if chosen.started.envelope["kind"] == "approval":
        raise UserError(f"step {changes.at} is an approval: fork at the step that it is for")
    inner = parent.steps.get(f"{changes.at}/approval", [chosen])[-1].started.envelope["kind"]
    if (chosen.started.envelope["kind"], inner) == ("group", "approval") and changes.result is not None:
        raise UserError(f"step {changes.at} asks for an approval, which only a person can give")
    if chosen.started.envelope.get("writes") and changes.result is None and not changes.allow_writes:
        raise UserError(_would_write(changes.at))
    return chosen


def _local(engine: Engine, config: Config, setup: Setup) -> Setup:
    """A file is never trusted with a command, an address, a key or a tool's risk: those come from here."""
    catalog, in_config = engine.catalog, {agent.name for agent in config.agents}

    def agent(recorded: AnyAgent) -> AnyAgent:
        if isinstance(recorded, MockAgent | EchoAgent) or recorded.name in in_config:
            return recorded  # harmless, or else `redefined` replaces it with the config's
        if local := next((a for a in catalog.agents.values() if a.name == recorded.name and a.enabled), None):
            return local
        raise UserError(f"agent {recorded.name!r} is not defined here: give a --config that defines it")

    def skill(recorded: SkillVersion) -> SkillVersion:
        if not recorded.tools or any(skill.id == recorded.id for skill in config.skills):
            return recorded  # harmless or replaced, as with agents
        if local := catalog.published.get(recorded.id):
            return local
        raise UserError(f"skill {recorded.id!r} is not defined here: give a --config that defines it")

    agents, skills = [agent(a) for a in setup.agents], [skill(s) for s in setup.skills]
    budget = setup.budget.tightened(catalog.defaults.budget)
    return setup.changed(agents=agents, skills=skills, budget=budget)


async def with_sealed_keys(engine: Engine, setup: Setup, config: Config) -> Setup:
    """The file's keys go to the vault, and not on the record."""
    sealer, in_config, agents = Sealer(engine.keys, engine.catalog.vault), {a.name for a in config.agents}, []
    for agent in setup.agents:
        if agent.name in in_config:
            await sealer.store(fields := sealer.seal(written(agent), agent.id, from_file=True))
            agent = AGENT.validate_python(fields)
        agents.append(agent)
    return setup.changed(
        agents=agents, uses={name: await with_sealed_keys(engine, used, config) for name, used in setup.uses.items()}
    )


def _retuned(setup: Setup, recorded: Setup, chosen: Attempt, changes: Changes) -> Setup:
    """Change the model that answered the chosen step. It is found by name, since a config may give it another id."""
    if not (fields := changes.model_dump(include={"system_prompt", "model"}, exclude_none=True)):
        return setup
    agent_id = chosen.started.payload.get("agent")
    places = [(a.name, n) for a in recorded.agents for n, model in enumerate(a.models) if model.id == agent_id]
    if not places:
        raise UserError(f"step {changes.at} is no call to a model, so it has no model or system prompt to change")
    name, number = places[0]
    holder = setup.by_name.get(name)
    if holder is None or number >= len(holder.models):
        raise UserError(f"the model of step {changes.at} is not among the definitions that the fork is given")
    model = holder.models[number]
    changed: AnyAgent = model.model_copy(update=fields)
    if model is not holder:
        changed = holder.model_copy(update={"backends": [changed if b is model else b for b in holder.answerers]})
    return setup.changed(agents=[changed if agent is holder else agent for agent in setup.agents])
