"""`agentlog.step`: a function whose calls are steps of the journal."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cache, cached_property, partial, wraps
from typing import Any, Literal, TypeVar, get_type_hints, overload

import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.functions import is_hosting
from agentlog.engine.journal import Journal
from agentlog.engine.python import portals
from agentlog.engine.python.arguments import copied, stable_json
from agentlog.engine.python.failures import StepFailed, described, exception_of, may_have_acted, traceback_of
from agentlog.engine.python.metering import Meter
from agentlog.engine.python.workflow import Enclosing, OutsideRun, Workflow, current_workflow, enclosing_step
from agentlog.engine.steps import Step
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply

F = TypeVar("F", bound=Callable[..., Any])
Risk = Literal["read", "write", "high"]

SHORT_ARGUMENTS = 1000  # bytes; up to this, referring to those of an earlier call would save little

# Its own, since the threads of the default pool may all be waiting for these.
_threads = ThreadPoolExecutor(limits.STEP_THREADS, "agentlog-step")


class WriteInRead(RuntimeError):
    """A step that says `read` tried to write. A read may be repeated, so the write was refused."""


@overload
def step(function: F, /) -> F: ...
@overload
def step(*, risk: Risk = "write", retry_safe: bool = False) -> Callable[[F], F]: ...
def step(function: Any = None, /, *, risk: Risk = "write", retry_safe: bool = False) -> Any:
    """Record each call of the function, so that recovery and replay get its result without calling it again.

    A write is never made twice, unless it is `retry_safe`: its receiver deduplicates it by `idempotency_key()`.
    Outside agentlog this is the plain function.
    """
    if risk not in ("read", "write", "high"):
        raise ValueError('risk must be "read", "write" or "high"')
    if function is None:
        return partial(step, risk=risk, retry_safe=retry_safe)
    recorded = RecordedFunction(function, risk != "read", retry_safe)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if workflow := recorded.workflow():
            return await recorded.call(workflow, args, kwargs)
        with recorded.unrecorded():
            return await function(*args, **kwargs)

    @wraps(function)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        if workflow := recorded.workflow():
            return portals.wait_for(recorded.call(workflow, args, kwargs), workflow.loop)
        with recorded.unrecorded():
            return function(*args, **kwargs)

    portals.is_needed |= not recorded.is_async
    wrapper: Any = call_async if recorded.is_async else call_sync
    wrapper.agentlog_step = recorded
    return wrapper


def idempotency_key() -> str | None:
    """Inside a step, a key that is the same on each of its attempts, and on no other step. None outside agentlog."""
    if enclosing := enclosing_step.get():
        return enclosing.record.idempotency_key(enclosing.name)
    if current_workflow.get() or is_hosting():
        raise RuntimeError("idempotency_key() can be called only inside a step")
    return None


def workflow_to_record(what: str, *, writes: bool) -> Workflow | None:
    """The workflow whose step this call is. None if it is part of another step, or is outside agentlog."""
    if enclosing := enclosing_step.get():
        if writes and not enclosing.writes:
            raise WriteInRead(f"{what} is a write, and step {enclosing.name} is a read")
        if writes and enclosing.lost:
            raise StepFailed(f"{what} was not sent, because an earlier write of this step has an unknown outcome")
        return None
    if (workflow := current_workflow.get()) is None and is_hosting():
        raise OutsideRun(
            f"{what} was called with no run: in a thread or task that did not inherit the run's context, "
            "or outside an agent's function. For a thread, use asyncio.to_thread."
        )
    return workflow


class RecordedFunction:
    def __init__(self, function: Callable[..., Any], writes: bool, retry_safe: bool) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a step returns one value, so it cannot be a generator")
        self.function, self.writes, self.retry_safe = function, writes, retry_safe
        self.is_async = inspect.iscoroutinefunction(function)
        self._signature, self._label = inspect.signature(function), function.__name__[:64]
        self._own_arguments = int("self" in self._signature.parameters)  # a method gets its own object, and no copy
        is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in self._signature.parameters.values())
        self._plain_names = list(self._signature.parameters) if is_plain else None
        self._name = f"{function.__module__}:{function.__qualname__}"

    @cached_property
    def _returns(self) -> TypeAdapter[Any]:
        return TypeAdapter(get_type_hints(self.function, include_extras=True).get("return", Any))

    @cached_property
    def _parameters(self) -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(self.function, include_extras=True)
        return {name: TypeAdapter(hints.get(name, Any)) for name in self._signature.parameters}

    def converted(self, arguments: Json) -> Json:
        """A model's arguments, as the types that the function takes. Raises `CallFailed`."""
        try:
            return {name: self._parameters[name].validate_python(value) for name, value in arguments.items()}
        except ValidationError as error:
            raise CallFailed(f"the arguments are not valid: {error.errors()[0]['msg']}") from None

    def workflow(self) -> Workflow | None:
        return workflow_to_record(self._label, writes=self.writes)

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """A write that is lost makes the outcome of the step around it unknown, whatever that step then does."""
        try:
            yield
        except BaseException as error:
            enclosing, is_cancelled = enclosing_step.get(), isinstance(error, asyncio.CancelledError)
            if enclosing and self.writes and (is_cancelled or may_have_acted(error)):
                enclosing.lost = f"its call of {self._label} ended with {type(error).__name__}"
            raise

    async def call(self, workflow: Workflow, args: tuple[Any, ...], kwargs: Json) -> Any:
        raised: list[Exception] = []
        own = self._own_arguments
        returns = self._returns  # before the step, so that a bad annotation does not lose a write's result

        async def act(body: Json, listener: Listener) -> Reply:
            try:
                copies = (*args[:own], *map(copied, args[own:]))
                meter = Meter(workflow.journal, this.name, this.agent, workflow.loop)
                return await self.perform(copies, kwargs and copied(kwargs), meter)
            except CallFailed as failure:
                raised[:] = [failure.__cause__] if isinstance(failure.__cause__, Exception) else []
                raise

        arguments, size = self._arguments(args, kwargs)
        asks = {"function": self._name, "arguments": arguments}
        this = Step("", "function", asks, act, workflow.run.setup.timeout, writes=self.writes)
        this.is_extended = size > SHORT_ARGUMENTS
        if self.retry_safe and self.writes:
            this.retry_safe, this.retries = True, limits.HUB_RETRIES
        outcome = await workflow.take(self._label, this)
        if outcome.error is not None:
            data = recorded_failure(workflow, this)["data"]
            raise raised[0] if raised and data else exception_of(data, outcome.error)
        try:
            if outcome.data:
                return returns.validator.validate_json(outcome.text)
            with suppress(ValidationError):  # the result is text, or a fork was given it as text
                return returns.validator.validate_python(outcome.text)
            return returns.validator.validate_json(outcome.text)
        except ValidationError:  # an error here would make a write that was made look like one that failed
            return orjson.loads(outcome.text) if outcome.data else outcome.text

    async def perform(self, args: tuple[Any, ...], kwargs: Json, meter: Meter) -> Reply:
        """Call the function itself, inside its step. Raises `CallFailed`."""
        enclosing = enclosing_step.get()
        assert enclosing
        enclosing.lost, enclosing.meter = None, meter  # a step that is `retry_safe` begins each attempt afresh
        try:
            if self.is_async:
                value = await self.function(*args, **kwargs)
            else:
                call = partial(copy_context().run, self.function, *args, **kwargs)
                value = await asyncio.get_running_loop().run_in_executor(_threads, call)
        except (Exception, SystemExit) as error:
            unknown = self.writes and bool(enclosing.lost or may_have_acted(error))
            raise CallFailed(
                traceback_of(error), retry=unknown, unknown=unknown, reply=Reply("", described(error))
            ) from error
        finally:
            meter.close()
        if enclosing.lost:
            raise CallFailed(enclosing.lost, retry=True, unknown=True)
        return self._reply(value)

    def _reply(self, value: Any) -> Reply:
        """The function has run, so a write whose result cannot be kept must not look like one that failed."""
        try:
            if type(value) is str:
                text, data = value.encode(errors="replace"), None
            else:
                text = self._returns.serializer.to_json(value, warnings=False, round_trip=True, by_alias=True)
                data = {"json": True}
        except PydanticSerializationError as error:
            raise CallFailed(f"its result is not JSON or a pydantic value: {error}", unknown=True) from None
        if len(text) > limits.OUTPUT_BYTES:
            raise CallFailed(f"its result is longer than {limits.OUTPUT_BYTES} bytes", unknown=True)
        return Reply(text.decode(), data)

    def _arguments(self, args: tuple[Any, ...], kwargs: Json) -> tuple[Json, int]:
        """By name, so that it does not matter how they were passed, and their size. A method's object is left out."""
        names = self._plain_names
        if names is not None and len(args) + len(kwargs) == len(names) and list(kwargs) == names[len(args) :]:
            named = dict(zip(names, args, strict=False), **kwargs)  # all are given, in order; `bind` costs far more
        else:
            named = self._signature.bind(*args, **kwargs).arguments
        named.pop("self", None)
        try:
            text = to_json(named, bytes_mode="base64", inf_nan_mode="strings")
        except PydanticSerializationError as error:
            raise TypeError(f"the arguments of step {self._label} must be JSON or pydantic values: {error}") from None
        if len(text) > limits.PROMPT_CHARS:
            raise ValueError(f"the arguments of step {self._label} are longer than {limits.PROMPT_CHARS} bytes")
        return stable_json(text, named), len(text)


async def call_as_tool(
    function: Callable[..., Any], arguments: Json, journal: Journal, step_name: str, agent: AnyAgent, writes: bool
) -> Reply:
    """Act for a skill's tool, whether or not the function is marked as a step. The skill says whether it writes."""
    marked = getattr(function, "agentlog_step", None)
    recorded = _as_tool(marked.function if marked else function, writes)
    outer = enclosing_step.set(Enclosing(journal.record, step_name, writes))
    try:
        meter = Meter(journal, step_name, agent, asyncio.get_running_loop())
        return await recorded.perform((), recorded.converted(arguments), meter)
    except CallFailed as failure:
        if failure.unknown and writes:
            raise
        summary, _, rest = str(failure).partition("\n")  # a model may repeat what it is told, so it gets no traceback
        return Reply(summary, {"isError": True, "traceback": rest})
    finally:
        enclosing_step.reset(outer)


@cache
def _as_tool(function: Callable[..., Any], writes: bool) -> RecordedFunction:
    return RecordedFunction(function, writes, retry_safe=False)


def recorded_failure(workflow: Workflow, failed: Step) -> Json:
    """The `text` and `data` of a step's failure."""
    event = workflow.journal.record.steps[failed.name][-1].failed
    return {"text": "", "data": {}, **(event.payload if event else {})}
