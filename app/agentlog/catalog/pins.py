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
    """A hub as somebody sees it. An OAuth hub may show each app other tools."""

    hub: str
    app: str

    @classmethod
    def of(cls, hub: Hub, app_id: str) -> "HubView":
        return cls(hub.id, app_id if hub.auth == "oauth" else "")


def _ordered(value: Any, key: str = "") -> Any:
    """Some hubs make these lists from sets, so their order means nothing."""
    if isinstance(value, dict):
        return {name: _ordered(item, name) for name, item in value.items()}
    if isinstance(value, list):
        items = [_ordered(item) for item in value]
        return sorted(items, key=repr) if key in ("required", "enum", "type") else items
    return value


def _terms(shape: Shape | None) -> str:
    """All that may not change. A description may, since models only ever see the pinned one."""
    if shape is None:
        return ""
    terms = _ordered({name: shape[name] for name in ("inputSchema", "annotations")})
    return orjson.dumps(terms, option=orjson.OPT_SORT_KEYS | orjson.OPT_INDENT_2).decode()


def changed(pinned: Mapping[str, Shape], listing: Mapping[str, Shape]) -> dict[str, Shape | None]:
    """The pinned tools that the hub now lists otherwise, or not at all."""
    unlike = (name for name, shape in pinned.items() if orjson.dumps(shape) != orjson.dumps(listing.get(name)))
    return {name: listing.get(name) for name in unlike if _terms(pinned[name]) != _terms(listing.get(name))}


@dataclass(frozen=True, slots=True)
class Drift:
    hub: str
    app: str
    tool: str
    at: int
    pinned: Shape
    listed: Shape | None

    @property
    def diff(self) -> str:
        before, after = _terms(self.pinned).splitlines(), _terms(self.listed).splitlines()
        return "\n".join(unified_diff(before, after, "pinned", "listed" if after else "not listed", lineterm=""))


class Pins:
    """Of each skill's latest version, by the skill's id."""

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
