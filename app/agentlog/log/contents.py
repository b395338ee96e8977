"""What a search can find in a run: its texts, and its facets, which are its labels and the tools that it called."""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, TypeVar

import orjson

from agentlog.errors import MALFORMED
from agentlog.limits import KIB
from agentlog.log.event import Row
from agentlog.log.events.runs import RUN_ACCEPTED, STEP_FINISHED, STEP_STARTED
from agentlog.log.phrases import tokens
from agentlog.log.reports import Values
from agentlog.log.upcasting import upcast
from agentlog.messages import Message

T = TypeVar("T")

# For a query that joins `runs` with `events AS event`: the columns that `contents_of` takes, and the events it needs.
COLUMNS = "runs.position, event.type, event.version, event.envelope, event.payload"
WANTED = """(event.type IN ('run.accepted', 'step.finished')
    OR event.type = 'step.started' AND (event.envelope LIKE '%"kind":"tool"%'
        OR event.envelope LIKE '%"kind":"function"%'))"""
LONG_CHARS = 32 * KIB  # more than this is worked on in a thread, so that calls are not held up

_HUB_STEP = re.compile(r"/(tool/\d+|call)$")
_DIRECTIVES = re.compile(r'\{"\$(at":\[[^]]*]|text":(\[\d+])?|each":\[\d+,\d+],"as":|join":|object":)')
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')


def facet(kind: str, value: str) -> str:
    """As a token. No word or seam has this form."""
    return f"{kind}_{blake2b(value.encode(), digest_size=8).hexdigest()}"


def label_facet(name: str, value: str | None) -> str:
    return facet("label", name if value is None else f"{name}={value}")


@dataclass(slots=True)
class Contents:
    texts: list[tuple[str, str]] = field(default_factory=list)  # where each is, as in `Match`, and the text
    facets: set[str] = field(default_factory=set)

    def tokens(self) -> set[str]:
        return tokens(*[text for _, text in self.texts if text]) | self.facets

    async def apply(self, work: Callable[["Contents"], T]) -> T:
        """`work(self)`, in a thread if the texts are long."""
        if sum(len(text) for _, text in self.texts) > LONG_CHARS:
            return await asyncio.to_thread(work, self)
        return work(self)


def contents_of(rows: Iterable[Values]) -> dict[int, Contents]:
    """By the position of each run. Erased events give nothing.

    Nor does a damaged one, which `verify` names: it would otherwise stop the index for good, and with it every erasure.
    """
    runs: dict[int, Contents] = {}
    for run, type, version, envelope, payload in rows:
        if payload is None:
            continue
        contents = runs.get(run) or runs.setdefault(run, Contents())
        with suppress(*MALFORMED):
            _add_event(contents, type, version, envelope, payload)
    return runs


def _add_event(contents: Contents, type: str, version: int, envelope: str, payload: bytes) -> None:
    if type == RUN_ACCEPTED.name:
        given = orjson.loads(payload)
        contents.texts.append(("message", str(given.get("text", ""))))
        if "turns" in given and '"parent":' not in envelope:  # a history that the caller gave, not a fork's copy
            for turn in given["turns"]:
                contents.texts += [("message", str(turn["question"])), ("answer", str(turn["answer"] or ""))]
        for name, value in given.get("labels", {}).items():
            contents.facets |= {label_facet(name, None), label_facet(name, value)}
    elif type == STEP_FINISHED.name and not _is_a_tools_result(envelope):
        reply = orjson.loads(payload)
        contents.texts.append(("answer", _readable(reply.get("text", ""))))
        if "message" in (reply.get("data") or ()):
            calls = Message.of_reply("", reply["data"]).calls
            contents.texts += [("arguments", _unescaped(call.arguments)) for call in calls]
    elif type == STEP_STARTED.name:
        started = upcast(Row(0, "", 0, type, version, 0, envelope, b"", b"", None, payload))
        if tool := started.payload.get("tool"):
            contents.facets.add(facet("tool", tool))
        # A model's reply has the arguments of its calls. Those of a python agent's are only here.
        if started.envelope["kind"] == "function" or started.envelope["step"].endswith("/call"):
            contents.texts.append(("arguments", _own_text(started.payload["request"].get("arguments"))))


def _is_a_tools_result(envelope: str) -> bool:
    return '"agent_id"' not in envelope and bool(_HUB_STEP.search(orjson.loads(envelope).get("step", "")))


def _readable(answer: str) -> str:
    """A structured answer is JSON, and so is the result of most steps of a python agent."""
    return _unescaped(answer) if answer.lstrip().startswith(("{", "[")) else answer


def _unescaped(text: str) -> str:
    """JSON's escapes would hide letters, or join an `n` to the word after a line break."""
    if "\\" not in text:  # far quicker than the search
        return text
    try:
        return _ESCAPES.sub(lambda found: orjson.loads(f'"{found[0]}"'), text)
    except orjson.JSONDecodeError:  # half of a surrogate pair
        return _ESCAPES.sub(" ", text)


def _own_text(packed: Any) -> str:
    """Of arguments as `log.references` packs them. What they only refer to is searched where it stands."""
    match packed:
        case {"$json": {"$text": parts}}:
            return _unescaped(" ".join(part for part in parts if isinstance(part, str)))
        case {"$json": str(text)}:
            return _unescaped(text)
    return _unescaped(_DIRECTIVES.sub("", orjson.dumps(packed).decode()))
