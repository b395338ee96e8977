"""What each tool of a published skill looked like when it was pinned, and how it has drifted since."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import unified_diff
from typing import Any, NamedTuple

import orjson

from agentlog.catalog.entries import Hub
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.catalog import SKILL_PUBLISHED
from agentlog.log.events.hubs import TOOLS_DRIFTED, TOOLS_PINNED

Shape = Json  # a tool's `description`, `inputSchema` and risk `annotations`


class HubView(NamedTuple):
    """A hub as one app sees it. An OAuth hub may list other tools for each app."""

    hub: str
    app: str  # empty for a hub that looks the same to every app

    @classmethod
    def of(cls, hub: Hub, app_id: str) -> "HubView":
        return cls(hub.id, app_id if hub.auth == "oauth" else "")


def _with_sets_sorted(value: Any, key: str = "") -> Any:
    """Sort the lists of a schema whose order means nothing, since some hubs list them in another order each time."""
    if isinstance(value, dict):
        return {name: _with_sets_sorted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        items = [_with_sets_sorted(item) for item in value]
        return sorted(items, key=repr) if key in ("required", "enum", "type") else items
    return value


def _canonical_text(shape: Shape | None) -> str:
    """The part of a shape that must not change. The description may, since models only see the pinned one."""
    if shape is None:
        return ""
    binding = _with_sets_sorted({name: shape[name] for name in ("inputSchema", "annotations")})
    return orjson.dumps(binding, option=orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2).decode()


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
        return "\n".join(unified_diff(before, after, "pinned", "listed" if after else "not listed", lineterm=""))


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
        return any(view.app in ("", app_id) for view in self.drift[skill_id])
