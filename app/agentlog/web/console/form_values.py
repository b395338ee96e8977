"""How an entry becomes a form's text, and that text becomes fields again."""

import re
from typing import Any

import orjson
from multidict import MultiDict

from agentlog.catalog.agents import CliAgent, HttpAgent, MockAgent, ModelAgent
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.sealing import SECRETS
from agentlog.log.events import Json
from agentlog.web.console.formats import pretty, with_plain_line_ends
from agentlog.web.console.forms import Input, inputs

STORED_RULE = "rule"  # a tool's approval as it is stored, since the form cannot show every rule
_COMMAS = ",，、"
_BACKEND_FIELDS = {name for kind in (CliAgent, HttpAgent, MockAgent, ModelAgent) for name in kind.model_fields}
_PUBLIC_FIELDS = _BACKEND_FIELDS.difference(SECRETS) | {"stored_secrets"}


def filled(kind: str, entry: Json) -> MultiDict[str]:
    """The form as a browser would send it back untouched."""
    form: MultiDict[str] = MultiDict()
    for name, widget in ((each.name, each.widget) for each in inputs(kind)):
        group, _, field = name.rpartition(".")
        value = ((entry.get(group) or {}) if group else entry).get(field)
        if value is None or value in ([], {}) or (value is False and widget == "check"):
            continue
        if name == "backends":
            value = [{key: held for key, held in backend.items() if held not in (None, [], {})} for backend in value]
        if widget in ("pick", "members"):
            form.extend((name, member) for member in value)
        elif widget == "tools":
            for tool in value:
                form.extend(_filled_tool(tool))
        elif isinstance(value, bool | float):
            form.add(name, str(value).lower().removesuffix(".0"))
        else:
            form.add(name, ", ".join(value) if widget == "words" else pretty(value) if widget == "json" else str(value))
    return form


def tool_key(tool: Json) -> str:
    return f"{tool['hub']}/{tool['name']}"


def _filled_tool(tool: Json) -> dict[str, str]:
    key, approval = tool_key(tool), STORED_RULE if isinstance(tool["approval"], dict) else tool["approval"] or ""
    fields = {"tools": key, f"risk:{key}": tool["risk"], f"approval:{key}": approval}
    return fields | {f"retry_safe:{key}": "true"} if tool["retry_safe"] else fields


def submitted(kind: str, form: MultiDict[str], entry: Json | None) -> Json:
    """The fields of a new entry or, given the entry as it stands, those that change. Raises `Invalid`."""
    variant, fields = form.get("kind") or form.get("auth") or "none", dict[str, Any]()
    untouched = filled(kind, entry or {})
    for each in inputs(kind, entry):
        is_for_another_variant = each.kinds and variant not in each.kinds
        keeps_its_name = entry and each.name == "name" and "name" not in form
        if is_for_another_variant or keeps_its_name:
            continue
        value = _value(each, form, entry or {})
        if _is_a_change(each, value, form, entry, untouched):
            group, _, field = each.name.rpartition(".")
            (fields.setdefault(group, {}) if group else fields)[field] = value
    if "price" in fields and not any(text for name, text in form.items() if name.startswith("price.")):
        fields["price"] = None
    return fields


def _is_a_change(each: Input, value: Any, form: MultiDict[str], entry: Json | None, untouched: MultiDict[str]) -> bool:
    if not entry:
        return value is not None
    if each.widget == "secret":  # its field is always blank, so removing one takes a box of its own
        return value is not None or f"remove:{each.name}" in form
    becomes_another_kind = entry.get("kind") != form.get("kind")
    return becomes_another_kind or value != _value(each, untouched, entry)


def _value(each: Input, form: MultiDict[str], entry: Json) -> Any:
    text = form.get(each.name, "")
    if each.widget in ("pick", "members"):
        return list(dict.fromkeys(form.getall(each.name, []))) or None
    if each.widget == "tools":
        return _tools(form, entry) or None
    if not text.strip():
        return None
    if each.widget == "json":
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise Invalid([Problem((each.name,), f"is not JSON, at line {error.lineno}: {error.msg}")]) from None
    if each.widget == "area":
        return with_plain_line_ends(text)
    line = re.sub(r"[\r\n]", "", text).strip()  # as a browser does to a field of one line
    return _words(line, form.getall("agents", [])) if each.widget == "words" else line


def _words(text: str, members: list[str]) -> list[str]:
    """A member's name stays whole, even if it has a comma."""
    whole = [rf"{re.escape(name)}(?=\s*(?:[{_COMMAS}]|$))" for name in members if set(name) & set(_COMMAS)]
    return [word.strip() for word in re.findall("|".join([*whole, rf"[^{_COMMAS}\s][^{_COMMAS}]*"]), text)]


def _tools(form: MultiDict[str], skill: Json) -> list[Json]:
    stored, tools = {tool_key(tool): tool for tool in skill.get("tools", ())}, []
    for key in dict.fromkeys(form.getall("tools", [])):
        hub, _, name = key.partition("/")
        tool = stored.get(key, {"hub": hub, "name": name})
        tool = tool | {"risk": form.get(f"risk:{key}", "write"), "retry_safe": f"retry_safe:{key}" in form}
        approval = form.get(f"approval:{key}", STORED_RULE)
        tools.append(tool if approval == STORED_RULE else tool | {"approval": approval or None})
    if name := form.get("other.name", "").strip():
        tools.append({"hub": form.get("other.hub", ""), "name": name, "risk": form.get("other.risk", "write")})
    return tools


def returnable(kind: str, form: MultiDict[str], entry: Json | None) -> MultiDict[str]:
    """A refused form as it may be sent back: without the keys among its backends. `withheld` says if it had any.

    A misspelt field, or text that is no list of backends, may hold a key too.
    """
    if not form.get("backends", "").strip():
        return form
    try:
        typed = orjson.loads(form["backends"])
        backends = [
            {name: held if name in _PUBLIC_FIELDS or not held else "" for name, held in each.items()} for each in typed
        ]
    except (orjson.JSONDecodeError, AttributeError, TypeError):
        text, withheld = filled(kind, entry or {}).get("backends", ""), "text"
    else:
        text, withheld = pretty(backends), "keys" if backends != typed else ""
    safe = form.copy()
    safe.update(backends=text, withheld=withheld)
    return safe


def placed(kind: str, error: Invalid) -> dict[str, str]:
    """What is wrong, by the name of the input that it belongs beside, and under "" where there is none."""
    problems: dict[str, str] = {}
    for problem in error.problems:
        place = ".".join(map(str, problem.path))
        near = (each for each in inputs(kind) if f"{place}.".startswith(f"{each.name}."))
        each = next(near, None)
        message = problem.message if each and (each.widget != "json" or place == each.name) else str(problem)
        problems.setdefault(each.name if each else "", message)
    return problems
