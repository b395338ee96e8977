"""Running the cases."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agentlog.audit.chain import Tampered
from agentlog.audit.fork import fork_setup, inherit_subject, with_sealed_keys
from agentlog.audit.intact import IntactRecords
from agentlog.audit.redefinition import concerns, redefined
from agentlog.audit.replay import replayable
from agentlog.audit.source import Source
from agentlog.catalog.config import Config
from agentlog.catalog.entries import Budget
from agentlog.catalog.problems import suggestion
from agentlog.catalog.setup import Setup, make_setup
from agentlog.engine.admission import Submission
from agentlog.engine.budget import FREE_KINDS
from agentlog.engine.engine import Engine
from agentlog.engine.live import Permission
from agentlog.engine.records import load_record
from agentlog.errors import Code, Refused, UserError
from agentlog.evaluation.cases import Case, compared, why_no_baseline
from agentlog.evaluation.journal import CaseJournal, Policy
from agentlog.evaluation.judge import judgement, question
from agentlog.evaluation.recorded import Recorded
from agentlog.evaluation.report import EvalReport
from agentlog.evaluation.suites import Baseline
from agentlog.log.appender import Appender
from agentlog.log.events.runs import Turn
from agentlog.log.origin import Origin
from agentlog.log.references import digest_of
from agentlog.log.runs import find_run
from agentlog.log.search import RunFilter, each_run
from agentlog.projections.record import Record
from agentlog.runtime.operations import COMMAND_ACTOR
from agentlog.runtime.queries import Queries
from agentlog.runtime.scratch import open_scratch, until_idle, write_export

KEPT_SETUPS = 64
SCRATCH_FOLDER = "log"

ReadFile = Callable[[str], Awaitable[Source]]  # raises `UserError`


@dataclass(kw_only=True)
class EvalOptions:
    jobs: int
    live_reads: bool = False
    max_cost: float | None = None
    judge: str | None = None
    accept: bool = False
    output: Path | None = None


class Evaluation:
    def __init__(self, engine: Engine, config: Config, options: EvalOptions, served: Queries | None, read: ReadFile):
        self._engine, self._config, self._options, self._served, self._read = engine, config, options, served, read
        self._policy = Policy(config, options.live_reads, options.max_cost)
        self._records = served and IntactRecords(served.store)
        self._setups: dict[tuple[str, bool], Setup] = {}
        self._earlier: defaultdict[str | None, list[str]] = defaultdict(list)  # tries at each case, by its baseline
        self._judge: Setup | None = None

    async def prepare(self) -> None:
        store, agents = self._engine.store, {agent.name: agent for agent in self._config.agents}
        if name := self._options.judge:
            if name not in agents:
                raise UserError(f"--judge: the config has no agent {name!r}{suggestion(name, agents)}")
            setup = make_setup([agents[name]], None, self._config.coordinator)
            self._judge = await with_sealed_keys(self._engine, setup, self._config)
        async for run in each_run(store, RunFilter(), None, None):
            (accepted,) = await store.read(run.id, limit=1)
            self._earlier[accepted.envelope.get("parent")].append(run.id)

    async def run(self, baselines: Iterable[Baseline], report: EvalReport, advance: Callable[[int], object]) -> None:
        waiting = enumerate(baselines)

        async def work() -> None:
            for number, baseline in waiting:
                case = await self._case(baseline)
                if isinstance(case, Case):
                    report.add(number, case)
                else:
                    report.skipped[case] += 1
                advance(report.total + report.skipped.total())

        workers = [asyncio.create_task(work()) for _ in range(self._options.jobs)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
        report.model_calls, report.cost = self._policy.model_calls, self._policy.cost

    async def _case(self, baseline: Baseline) -> Case | str:
        """Or why a run of the log is passed over. A file was asked for by name, so it is never passed over."""
        try:
            source = await (self._read(baseline.name) if baseline.is_file else self._stored(baseline.name))
        except UserError as error:
            return Case(baseline.name, "inconclusive", detail=str(error))
        record = source.record
        if not baseline.is_file and (why := self._why_passed_over(source)):
            return why
        if why := why_no_baseline(source):
            return Case(baseline.name, "inconclusive", record.id, f"the recorded run is {why}")
        try:
            submission = await self._submission(source)
            if not concerns(self._config, record):  # a file of mocks can run with no definition from the config
                return Case(baseline.name, "inconclusive", record.id, "the config defines nothing that it uses")
            paid = await self._tries_at(record)
            journal = await self._execute(submission, record, Recorded(source, paid))
        except UserError as error:
            if self._engine.driver.dropped.is_set():
                raise
            return Case(baseline.name, "failed", record.id, f"it could not be run: {error}")
        new = Source(journal.record, {turn["turn"]: turn for turn in submission.turns or ()})
        case = compared(baseline.name, source, new, journal.refusal)
        if not case.detail:
            case.unmet = [unmet for expected in baseline.expected for unmet in expected.unmet(new)]
        if case.unmet and case.verdict != "actions_changed":
            case.verdict, case.after.answer = "failed", new.record.answer
            case.before.answer = record.answer
        if self._judge and case.verdict == "answer_changed":
            asking = Submission(origin=submission.origin, message=question(submission.message, case), setup=self._judge)
            judged = await self._execute(asking, record, Recorded(None, paid))
            case.judgement = judgement(self._judge.agents[0].name, judged.record)
        await self._keep(baseline, case, new.record, not _model_requests(new.record) <= _model_requests(record))
        return case

    async def _stored(self, run_id: str) -> Source:
        assert self._served and self._records
        run = await find_run(self._served.store, run_id)
        assert run
        try:
            record = await self._records.load(run)
        except Tampered as fault:
            raise UserError(f"the run does not verify: {fault}") from None
        return await replayable(self._served.store, record, partial(redefined, self._config))

    def _why_passed_over(self, source: Source) -> str | None:
        if source.record.origin.kind == "fork":
            return "forked"
        if why := why_no_baseline(source):
            return why
        return None if concerns(self._config, source.record) else "not in the config"

    async def _submission(self, source: Source) -> Submission:
        record, origin = source.record, source.record.origin
        key = digest_of(record.accepted.payload["setup"]), origin.app is None
        if (setup := self._setups.get(key)) is None:
            setup = await fork_setup(self._engine, source, self._config)
            if len(self._setups) == KEPT_SETUPS:
                self._setups.clear()
            self._setups[key] = setup
        submission = Submission(
            origin=Origin.fork(record.id, origin.app, COMMAND_ACTOR, origin.company),
            message=record.accepted.payload["text"],
            setup=setup,
            turns=_turns(source, setup),
            original=record.ids_for_code,
        )
        inherit_subject(submission, source)
        return submission

    async def _tries_at(self, baseline: Record) -> list[Record]:
        """The newest first, since that is the one that was last reviewed."""
        tries = [await load_record(self._engine.store, run_id) for run_id in self._earlier.get(baseline.id, ())]
        return sorted(filter(None, tries), key=lambda record: -record.accepted.at)

    async def _execute(self, submission: Submission, baseline: Record, recorded: Recorded) -> CaseJournal:
        journals: list[CaseJournal] = []

        def make_journal(record: Record, appender: Appender, budget: Budget, forbidden: Permission) -> CaseJournal:
            journals.append(CaseJournal(record, appender, budget, forbidden, baseline, recorded, self._policy))
            return journals[-1]

        submission.journal = make_journal
        while not journals:
            try:
                await self._engine.submit(submission)
            except Refused as refusal:
                if refusal.code != Code.RATE_LIMITED:
                    raise
                await asyncio.sleep(0.1)  # the cases under way hold too much text
        await until_idle(self._engine, journals[0].record.id)
        return journals[0]

    async def _keep(self, baseline: Baseline, case: Case, new: Record, has_new_replies: bool) -> None:
        export = partial(write_export, self._engine.store, self._engine.keys, new.id)
        if self._options.output:
            # Files in two folders may have one name, so that of a file's case comes from its whole path.
            name = digest_of(baseline.name) if baseline.is_file else baseline.name
            file = self._options.output / f"{name[:12]}.jsonl"
            await export(file)
            case.file = str(file)
        # A case that is the same may have asked its models anew, and must not have to next time.
        is_new = case.verdict != "same" or has_new_replies
        if self._options.accept and is_new and not (case.detail or case.unmet or new.stopped):
            await export(Path(case.name))
            case.accepted = True


def _model_requests(record: Record) -> set[str]:
    """The digest of each."""
    asked = (attempts[-1] for attempts in record.steps.values())
    calls = (each.started.payload for each in asked if each.started.envelope["kind"] not in FREE_KINDS)
    return {request.get("asked", request["digest"]) for request in calls}


def _turns(source: Source, setup: Setup) -> list[Turn]:
    """Earlier calls are remembered by their agent's id, and a config may know that agent by another."""
    recorded = source.record.accepted.payload["setup"]["agents"]
    ids = {each["id"]: setup.by_name[each["name"]].id for each in recorded if each["name"] in setup.by_name}
    turns = [turn.copy() for turn in source.memory.values() if turn]
    for turn in turns:
        turn["calls"] = [call.copy() for call in turn["calls"]]
        for call in turn["calls"]:
            call["agent"] = ids.get(call["agent"], call["agent"])
    return turns


@asynccontextmanager
async def open_evaluation(
    config: Config, options: EvalOptions, served: Queries | None, read: ReadFile
) -> AsyncIterator[Evaluation]:
    """`served` is the log that the baselines are in, unless they are files."""
    async with open_scratch(config, served, options.output and options.output / SCRATCH_FOLDER) as engine:
        evaluation = Evaluation(engine, config, options, served, read)
        await evaluation.prepare()
        yield evaluation
