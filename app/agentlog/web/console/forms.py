"""The catalog's forms: what each kind of entry asks for."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from agentlog.catalog.agents import PROVIDERS, Api
from agentlog.catalog.entries import Limits, Strategy
from agentlog.log.events import Json

Widget = Literal["text", "area", "number", "check", "select", "pick", "members", "words", "json", "secret", "tools"]


class Input(NamedTuple):
    name: str  # the field's, with a dot for one inside a group
    label: str
    widget: Widget = "text"
    hint: str = ""
    choices: str | tuple[str, ...] = ()  # or the name of what the catalog offers
    kinds: tuple[str, ...] = ()  # the agent kinds that have it, if not all
    once: bool = False  # it cannot change once the entry exists


_MODELS = tuple(PROVIDERS)
_PRICED = (*_MODELS, "python")
_PRICES = (
    Input("price.input", "Input price", "number", "Per million tokens.", kinds=_PRICED),
    Input("price.output", "Output price", "number", "Per million tokens.", kinds=_PRICED),
    Input("price.cached_input", "Cached input price", "number", "Blank for the input price.", kinds=_PRICED),
    Input("price.cache_write", "Cache write price", "number", "Blank for the input price.", kinds=_PRICED),
)
_MONTHLY_COST = Input("limits.cost_per_month", "Cost per month", "number", "In the unit of prices. Blank for no limit.")
_ID = Input("id", "ID", hint="Letters, digits, . _ and -. It cannot change.", once=True)
_NAMED = (Input("name", "Name"), _ID)
_ICON = Input("icon_url", "Icon URL", hint="Passed on to partners, and not loaded here.")
_CALLEE = (
    Input("name", "Name"),
    Input("description", "Description", "area", "What partners, and their models, read in tools/list."),
)

FORMS: dict[str, dict[str, tuple[Input, ...]]] = {
    "companies": {
        "Company": _NAMED,
        "Assignments": (
            Input("agents", "Agents and teams", "pick", "Every app of the company may call these.", "named"),
        ),
        "Limits": (_MONTHLY_COST,),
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
            Input(
                "limits.waiting_approvals", "Waiting approvals", "number", f"Blank for {Limits().waiting_approvals:,}."
            ),
            _MONTHLY_COST,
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
            *_PRICES,
        ),
        "Advanced": (
            _ICON,
            Input("role", "Role"),
            Input("capabilities", "Capabilities", "words", "With commas between. Supervisors assign tasks by them."),
            Input("temperature", "Temperature", "number", kinds=_MODELS),
            Input("max_tokens", "Max tokens", "number", kinds=_MODELS),
            Input("retries", "Retries", "number", kinds=_MODELS),
            Input("max_concurrent", "Concurrent calls", "number", "Blank for no limit.", kinds=_MODELS),
            Input("timeout", "Timeout", "number", "Seconds.", kinds=(*_MODELS, "http", "cli", "python")),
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
        "Team": (
            *_CALLEE,
            Input(
                "agents",
                "Members",
                "members",
                "In this order. With the strategy supervisor the first leads, unless one is named supervisor.",
                "agents",
            ),
        ),
        "How it works": (
            Input("strategy", "Strategy", "select", choices=("", *get_args(Strategy))),
            Input("rounds", "Rounds", "number", "Blank for the strategy's own."),
            Input("judge", "Judge", hint="A member's name."),
            Input(
                "order",
                "Order",
                "words",
                "For sequential and relay, if not the members' order: names, with commas between.",
            ),
            Input("workers", "Workers", "words", "For supervisor, if not all the others: names, with commas between."),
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
        "Tools": (
            Input("tools", "Tools", "tools", "Only a tool that is marked read, or retry safe, is ever sent twice."),
        ),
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


def sections(kind: str, entry: Json | None) -> dict[str, list[Input]]:
    """The form of a new entry, or of this one."""
    return {title: [each for each in section if _applies(each, entry)] for title, section in FORMS[kind].items()}


def inputs(kind: str, entry: Json | None = None) -> Iterator[Input]:
    for section in sections(kind, entry).values():
        yield from section


def _applies(each: Input, entry: Json | None) -> bool:
    if entry and "auth" in entry and entry["command"]:  # a hub that is a program
        return each.name in ("name", "timeout", "shared")
    return not (entry and each.once)
