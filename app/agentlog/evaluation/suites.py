"""A suite: a folder of exported runs, and a file of what is expected of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter

from agentlog.audit.source import Source
from agentlog.catalog.document import Document
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import Invalid, Problem, suggestion, validate
from agentlog.engine.structured import problems
from agentlog.errors import UserError
from agentlog.evaluation.cases import why_no_baseline
from agentlog.evaluation.recorded import calls_in
from agentlog.log.search import RunFilter
from agentlog.runtime.queries import Queries
from agentlog.runtime.scratch import write_export

EXPECTATIONS = "expect.yaml"
STARTER = """\
# The runs in this folder hold customers' words, and erasure does not reach them.
#
# all:
#   never_calls: [delete_account]
#   max_cost: 0.05
# cases:
#   NAME:  # of a file here, without .jsonl
#     contains: [30 days]
#     calls: [look_up_order]
"""


def _valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from agentlog.hubs.schemas import schema_problem

    if problem := schema_problem(schema):
        raise ValueError(problem)
    return schema


class Expectation(Definition):
    contains: list[str] = []
    not_contains: list[str] = []
    output_schema: Annotated[dict[str, Any], AfterValidator(_valid_schema)] | None = None
    calls: list[str] = []
    never_calls: list[str] = []
    max_cost: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    def unmet(self, run: Source) -> Iterator[str]:
        answer, ended = run.record.answer or "", run.record.ended
        called = {call.name for call, _ in calls_in(run) if call.kind != "approval"}
        yield from (f"the answer does not contain {text!r}" for text in self.contains if text not in answer)
        yield from (f"the answer contains {text!r}" for text in self.not_contains if text in answer)
        if self.output_schema is not None and (why := problems(self.output_schema, answer)):
            yield f"the answer does not fit the schema: {why}"
        yield from (f"it does not call {name}" for name in self.calls if name not in called)
        yield from (f"it calls {name}" for name in self.never_calls if name in called)
        if self.max_cost is not None and ended:
            if ended.envelope["cost"] > self.max_cost:
                yield f"it costs {ended.envelope['cost']:g}, which is over {self.max_cost:g}"
            elif ended.envelope["tokens"] and not _is_priced(run):
                yield "its cost is not known, since a model has no price"


def _is_priced(run: Source) -> bool:
    outcomes = (attempts[-1].outcome for attempts in run.record.steps.values())
    return all("cost" in each.envelope["usage"] for each in outcomes if each and "usage" in each.envelope)


class Expectations(Definition):
    all: Expectation = Field(default_factory=Expectation)
    cases: dict[str, Expectation] = {}


@dataclass(frozen=True, slots=True)
class Baseline:
    """A recorded run that is to be a case."""

    name: str  # a run's id, or the path of an export
    is_file: bool = False
    expected: tuple[Expectation, ...] = ()  # only a file of a suite has any


def baselines_in(paths: Sequence[Path]) -> list[Baseline]:
    """Each path is an export or a folder of them. An export in a suite has its expectations, however it is named."""
    files = [file for path in paths for file in (sorted(path.glob("*.jsonl")) if path.is_dir() else [path])]
    suites = {folder: _expectations(folder) for folder in {file.parent for file in files}}
    baselines = []
    for file in dict.fromkeys(files):
        suite = suites[file.parent]
        expected = (suite.all, suite.cases.get(file.stem, Expectation())) if suite else ()
        baselines.append(Baseline(str(file), True, expected))
    return baselines


def _expectations(folder: Path) -> Expectations | None:
    if not (folder / EXPECTATIONS).exists():
        if (misnamed := (folder / EXPECTATIONS).with_suffix(".yml")).exists():
            raise UserError(f"{misnamed} would not be read: name it {EXPECTATIONS}")
        return None
    document, names = Document(folder / EXPECTATIONS), {file.stem for file in folder.glob("*.jsonl")}
    try:
        suite = validate(TypeAdapter(Expectations), {} if document.data is None else document.data)
        if unknown := [name for name in suite.cases if name not in names]:
            raise Invalid(Problem(("cases", name), f"has no .jsonl file{suggestion(name, names)}") for name in unknown)
    except Invalid as error:
        raise UserError("\n".join(map(document.locate, error.problems))) from None
    return suite


def make_folder(folder: Path, data_dir: Path) -> None:
    """For copies of runs. Whoever erases a run expects nothing of it to be left in the data folder."""
    if folder.resolve().is_relative_to(data_dir.resolve()):
        raise UserError(f"{folder} is in the data folder, and erasure would not reach it: choose another")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make {folder}: {error.strerror}") from None


async def add_to_suite(queries: Queries, only: RunFilter, folder: Path) -> int:
    """Returns how many of the runs it now holds. A file that is there stays, since it may be an accepted baseline."""
    count = 0
    async for run in queries.each(only):
        source = await Source.stored(queries.store, run.id)
        if source.record.origin.kind != "fork" and not why_no_baseline(source):
            count += 1
            if not (file := folder / f"{run.id[:12]}.jsonl").exists():
                await write_export(queries.store, await queries.keys(), run.id, file)
    if count and not (folder / EXPECTATIONS).exists():
        (folder / EXPECTATIONS).write_text(STARTER)
    return count
