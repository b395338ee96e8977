"""The catalog's forms: what each kind of entry asks for, and how a form's text becomes fields."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

import orjson
from multidict import MultiDict

from agentlog.catalog.agents import PROVIDERS, Api
from agentlog.catalog.entries import Limits, Strategy
from agentlog.catalog.problems import Invalid, Problem
from agentlog.log.events import Json
from agentlog.web.console.formats import pretty

Widget = Literal["text", "area", "number", "check", "select", "pick", "words", "json", "secret", "tools"]


class Input(NamedTuple):
    name: str  # the field's, with a dot for one inside a group
    label: str
    widget: Widget = "text"
    hint: str = ""
    choices: str | tuple[str, ...] = ()  # or the name of what the catalog offers
    kinds: tuple[str, ...] = ()  # the agent kinds that have it, if not all
    once: bool = False  # it cannot change once the entry exists


_MODELS = tuple(PROVIDERS)
_ID = Input("id", "ID", hint="Letters, digits, . _ and -. It cannot change.", once=True)
_NAMED = (Input("name", "Name"), _ID)
_ICON = Input("icon_url", "Icon URL", hint="Passed on to partners, and not loaded here.")
_CALLEE = (
    Input("name", "Name", hint="It cannot be changed later.", once=True),
    Input("description", "Description", "area", "What partners, and their models, read in tools/list."),
)

FORMS: dict[str, dict[str, tuple[Input, ...]]] = {
    "companies": {
        "Company": _NAMED,
        "Assignments": (
            Input("agents", "Agents and teams", "pick", "Every app of the company may call these.", "named"),
        ),
    },
    "apps": {
        "App": (
            Input("name", "Name"),
            _ID._replace(label="App ID"),
            Input("company", "Company", "select", "It cannot change.", "companies", once=True),
        ),
        "Limits": (
            Input("limits.requests_per_minute", "Requests per minute", "number", "Blank for no limit."),
            Input("limits.runs_per_day", "Runs per day", "number", "Blank for no limit."),
            Input("limits.concurrent_runs", "Concurrent runs", "number", f"Blank for {Limits().concurrent_runs:,}."),
        ),
        "Notices": (
            Input("callback_url", "Callback URL", hint="Told when a grant changes status. It never gets results."),
            Input("callback_secret", "Signing secret", "secret"),
            Input("notify_runs", "Also tell it when a run ends or waits", "check"),
        ),
    },
    "agents": {
        "Agent": (
            *_CALLEE,
            Input("skills", "Skills", "pick", "Partners see only agents with a published one.", "skills"),
        ),
        "How it answers": (
            Input("kind", "Kind", "select", choices=(*_MODELS, "http", "fallback", "mock", "echo")),
            Input("model", "Model", hint="Blank for the provider's default.", kinds=_MODELS),
            Input(
                "base_url", "Base URL", hint="Any server with the same API. Blank for the provider's.", kinds=_MODELS
            ),
            Input("api", "API", "select", "Blank for the address's default.", ("", *get_args(Api)), kinds=_MODELS),
            Input("api_key", "API key", "secret", kinds=_MODELS),
            Input("system_prompt", "System prompt", "area", kinds=(*_MODELS, "fallback")),
            Input("url", "URL", hint='It is sent {"message": …} by POST.', kinds=("http",)),
            Input("message_template", "Reply template", "area", "{msg} and {name} are filled in.", kinds=("mock",)),
            Input("delay", "Delay", "number", "Seconds.", kinds=("mock",)),
            Input(
                "backends",
                "Backends",
                "json",
                'Tried in turn, as in [{"kind": "openai", "api_key": "…"}]. One that keeps its id keeps its key.',
                kinds=("fallback",),
            ),
            Input("price.input", "Input price", "number", "Per million tokens.", kinds=_MODELS),
            Input("price.output", "Output price", "number", "Per million tokens.", kinds=_MODELS),
            Input("price.cached_input", "Cached input price", "number", "Blank for the input price.", kinds=_MODELS),
        ),
        "Advanced": (
            _ICON,
            Input("role", "Role"),
            Input("capabilities", "Capabilities", "words", "With commas between. Supervisors assign tasks by them."),
            Input("temperature", "Temperature", "number", kinds=_MODELS),
            Input("max_tokens", "Max tokens", "number", kinds=_MODELS),
            Input("retries", "Retries", "number", kinds=_MODELS),
            Input("timeout", "Timeout", "number", "Seconds.", kinds=(*_MODELS, "http", "cli")),
            Input("extra_body", "Extra request fields", "json", kinds=_MODELS),
            Input("output_schema", "Output schema", "json", "A JSON Schema that every answer must fit."),
            Input("accept_incomplete", "Accept a reply that was cut short, and flag it", "check", kinds=_MODELS),
            Input("starts_in_reasoning", "Its text is reasoning until the closing think tag", "check", kinds=_MODELS),
            Input("cache", "Reuse the reply to an identical request", "check", kinds=_MODELS),
            Input("retry_safe", "Safe to call again after a failure", "check", kinds=("http", "cli")),
            Input("general", "General assistant: never shown to partners", "check"),
        ),
    },
    "teams": {
        "Team": (*_CALLEE, Input("agents", "Members", "pick", choices="agents")),
        "How it works": (
            Input("strategy", "Strategy", "select", choices=("", *get_args(Strategy))),
            Input("rounds", "Rounds", "number", "Blank for the strategy's own."),
            Input("judge", "Judge", hint="A member's name."),
            Input("order", "Order", "words", "For sequential and relay: names, with commas between."),
            Input("workers", "Workers", "words", "For supervisor: names, with commas between."),
            Input("timeout", "Timeout", "number", "Seconds for each call."),
        ),
        "Advanced": (
            Input("budget.max_calls", "Budget: calls", "number"),
            Input("budget.max_tokens", "Budget: tokens", "number"),
            Input("budget.max_cost", "Budget: cost", "number"),
            Input("budget.max_seconds", "Budget: seconds", "number"),
            Input("context.window", "Messages remembered", "number"),
            Input("context.max_chars", "Characters passed on", "number"),
            Input("context.hide_own", "Hide a debater's own earlier words", "check"),
            Input("cache", "Reuse replies", "select", choices=("", "true", "false")),
            _ICON,
        ),
    },
    "skills": {
        "Skill": (*_NAMED, Input("instructions", "Instructions", "area", "Added to the system prompt of its agents.")),
        "Tools": (Input("tools", "Tools", "tools", "Only a tool marked read, or retry_safe, is ever sent twice."),),
    },
    "hubs": {
        "Hub": (
            *_NAMED,
            Input("url", "URL", hint="Its MCP endpoint. Stored credentials do not follow it to another host."),
            Input("timeout", "Timeout", "number", "Seconds for each call."),
        ),
        "Authentication": (
            Input("auth", "Method", "select", choices=("none", "bearer", "oauth")),
            Input("token", "Bearer token", "secret", kinds=("bearer",)),
            Input("shared", "Several companies may use this one identity", "check", kinds=("none", "bearer")),
            Input("client_id", "Client ID", hint="Blank to register with the hub.", kinds=("oauth",)),
            Input("client_secret", "Client secret", "secret", kinds=("oauth",)),
            Input("issuer", "Issuer", hint="The only authorization server that the hub may name.", kinds=("oauth",)),
            Input("scopes", "Scopes", "words", "With commas between.", kinds=("oauth",)),
        ),
    },
}


def inputs(kind: str) -> Iterator[Input]:
    for section in FORMS[kind].values():
        yield from section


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
        if widget == "pick":
            form.extend((name, member) for member in value)
        elif widget == "tools":
            for tool in value:
                form.add(name, key := f"{tool['hub']}/{tool['name']}")
                form.add(f"risk:{key}", tool["risk"])
        elif isinstance(value, bool | float):
            form.add(name, str(value).lower().removesuffix(".0"))
        else:
            form.add(name, ", ".join(value) if widget == "words" else pretty(value) if widget == "json" else str(value))
    return form


def submitted(kind: str, form: MultiDict[str], entry: Json | None) -> Json:
    """The fields of a new entry or, given the entry as it stands, those that change. Raises `Invalid`."""
    variant, fields = form.get("kind") or form.get("auth"), dict[str, Any]()
    before = filled(kind, entry) if entry and entry.get("kind") == form.get("kind") else None
    for each in inputs(kind):
        if (each.kinds and variant not in each.kinds) or (entry and each.once):
            continue
        value = _value(each, form)
        if entry and each.widget == "secret" and not value and f"remove:{each.name}" in form:
            fields[each.name] = None
        elif value != (before and _value(each, before)) or (entry and not before and each.widget != "secret"):
            group, _, field = each.name.rpartition(".")
            (fields.setdefault(group, {}) if group else fields)[field] = value
    if entry and fields.get("tools"):  # a tool keeps the fields that the form does not show
        stored = {(tool["hub"], tool["name"]): tool for tool in entry["tools"]}
        fields["tools"] = [stored.get((tool["hub"], tool["name"]), {}) | tool for tool in fields["tools"]]
    if "price" in fields and not (form.get("price.input") or form.get("price.output")):
        fields["price"] = None
    return fields


def _value(each: Input, form: MultiDict[str]) -> Any:
    text = form.get(each.name, "")
    if each.widget == "pick":
        return form.getall(each.name, None)
    if each.widget == "tools":
        keys = form.getall(each.name, [])
        tools = [(*key.partition("/")[::2], form.get(f"risk:{key}", "write")) for key in dict.fromkeys(keys)]
        if name := form.get("other.name", "").strip():
            tools.append((form.get("other.hub", ""), name, form.get("other.risk", "write")))
        return [dict(zip(("hub", "name", "risk"), tool, strict=True)) for tool in tools] or None
    if not text.strip():
        return None
    if each.widget == "words":
        return [word.strip() for word in text.split(",") if word.strip()]
    if each.widget == "json":
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError as error:
            raise Invalid([Problem((each.name,), f"is not JSON: {error}")]) from None
    return text.replace("\r\n", "\n") if each.widget == "area" else text.strip()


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
