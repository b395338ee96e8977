"""What `--demo` adds to the catalog. It is applied like a file, so it is disabled by any start without the flag."""

from agentlog.catalog.apply import apply_config
from agentlog.catalog.config import Config, parse_config
from agentlog.catalog.draft import Draft
from agentlog.log.events.catalog import DEMO_ACTOR
from agentlog.log.keys import Keys

ACTOR, APP_ID = DEMO_ACTOR, "demo"


def demo_secret(keys: Keys) -> str:
    """As random as the master key, and the same after a restart, so that clients can resume."""
    return keys.sign("demo", "secret")


def demo_config(keys: Keys) -> Config:
    templates = {"alpha": "alpha received: {msg}", "beta": "beta processed: {msg}"}
    return parse_config(
        {
            "agents": [
                {"name": name, "message_template": text, "skills": ["demo"]} for name, text in templates.items()
            ],
            "teams": [{"name": "demo-team", "description": "alpha and beta debate.", "agents": list(templates)}],
            "skills": [{"id": "demo", "published": True, "instructions": "Answer briefly."}],
            "companies": [{"id": "demo", "name": "Demo", "agents": [*templates, "demo-team"]}],
            "apps": [{"id": APP_ID, "company": "demo", "secret": demo_secret(keys)}],
        }
    )


def withdraw_demo(draft: Draft) -> None:
    if ACTOR not in draft.state.applied:
        return
    apply_config(draft, Config())
    app = draft.fields["apps"][APP_ID]
    if app.get("secret") == draft.state.applied[ACTOR]["apps"][APP_ID]["secret"]:  # even if it was enabled over HTTP
        draft.put("apps", app | {"enabled": False})
