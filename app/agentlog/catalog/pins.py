"""What each tool of a published skill looked like when it was pinned, and how it has drifted since."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from agentlog.catalog.entries import Hub
from agentlog.differences import line_difference
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.catalog import SKILL_PUBLISHED
from agentlog.log.events.hubs import TOOLS_DRIFTED, TOOLS_PINNED

Shape = Json  # a tool's `description`, `inputSchema` and risk `annotations`
# Takes the place of a shape that is over the limits. It cannot be pinned, and differs from every shape that can.
OVERSIZED: Shape = {
    "description": "Its schema and description are too large or too deep to be used.",
    "inputSchema": {"type": "object"},
    "annotations": {"overTheLimits": True},
}

# Keywords of JSON Schema
SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_DATA = ("const", "default", "enum", "dependentRequired")
_UNORDERED = ("required", "type", "allOf", "anyOf", "oneOf")
_PROSE = ("description", "title", "examples", "example", "$comment", "markdownDescription", "enumDescriptions")


class HubView(NamedTuple):
    """A hub as one app sees it. An OAuth hub may list other tools for each app."""

    hub: str
    app: str  # empty for a hub that looks the same to every app

    @classmethod
    def of(cls, hub: Hub, app_id: str) -> "HubView":
        return cls(hub.id, app_id if hub.auth == "oauth" else "")


def _binding(node: Any, keyword: str = "") -> Any:
    """A schema without its prose, and with the lists sorted whose order means nothing. Hubs vary both."""
    if keyword in _DATA:
        return sorted(node, key=_as_json) if keyword == "enum" and isinstance(node, list) else node
    if isinstance(node, list):
        items = [_binding(item) for item in node]
        return sorted(items, key=_as_json) if keyword in _UNORDERED else items
    if not isinstance(node, dict):
        return node
    if keyword in SCHEMAS_BY_NAME:
        return {name: _binding(subschema) for name, subschema in node.items()}
    return {key: _binding(value, key) for key, value in node.items() if key not in _PROSE}


def _as_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _canonical_text(shape: Shape | None) -> str:
    """The part of a shape that must not change. Descriptions may, since models only see the pinned ones."""
    if shape is None:
        return ""
    binding = {"inputSchema": _binding(shape["inputSchema"]), "annotations": shape["annotations"]}
    return orjson.dumps(binding, option=orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2).decode()


def hinted_risk(shape: Shape) -> str:
    """What the hub's annotations suggest to whoever writes a skill. They decide nothing."""
    hints = shape["annotations"]
    return "read" if hints.get("readOnlyHint") else "high" if hints.get("destructiveHint") else "write"


def changed(pinned: Mapping[str, Shape], listing: Mapping[str, Shape]) -> dict[str, Shape | None]:
    """The pinned tools that the hub now lists otherwise, or not at all."""
    return {name: listing.get(name) for name, shape in pinned.items() if _differs(shape, listing.get(name))}


def _differs(pinned: Shape, listed: Shape | None) -> bool:
    if orjson.dumps(pinned) == orjson.dumps(listed):  # the usual case, and much the cheaper test
        return False
    return _canonical_text(pinned) != _canonical_text(listed)


@dataclass(frozen=True, slots=True)
class Drift:
    """One tool that a hub listed otherwise than it was pinned."""

    hub: str
    app: str
    tool: str
    at: int
    pinned: Shape
    listed: Shape | None  # None if the tool is gone

    @property
    def diff(self) -> str:
        before, after = _canonical_text(self.pinned).splitlines(), _canonical_text(self.listed).splitlines()
        return "\n".join(line_difference(before, after, "pinned", "listed" if after else "not listed"))


class Pins:
    """The pinned shapes and the drift of each skill's latest version, by the skill's id."""

    def __init__(self) -> None:
        self.shapes: dict[str, dict[HubView, dict[str, Shape]]] = {}
        self.drift: dict[str, dict[HubView, list[Drift]]] = {}

    def fold(self, event: AnyEvent) -> None:
        envelope = event.envelope
        if event.type == SKILL_PUBLISHED.name:
            self.shapes[envelope["id"]], self.drift[envelope["id"]] = {}, {}
        elif event.type == TOOLS_PINNED.name:
            self.shapes[envelope["id"]][HubView(envelope["hub"], envelope["app"])] = event.payload["tools"]
        elif event.type == TOOLS_DRIFTED.name:
            view = HubView(envelope["hub"], envelope["app"])
            pinned = self.shapes[envelope["id"]][view]
            self.drift[envelope["id"]][view] = [
                Drift(*view, name, event.at, pinned[name], listed) for name, listed in event.payload["tools"].items()
            ]

    def drifted(self, skill_id: str, app_id: str) -> bool:
        return any(view.app in ("", app_id) for view in self.drift.get(skill_id, ()))
