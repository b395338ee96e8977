"""Secrets that come and go are forgotten in the end, and those in use never are."""

from collections import OrderedDict

import pytest

from agentlog import redaction
from agentlog.hubs.grants import AccessToken, HubGrants
from agentlog.redaction import IDLE_SECONDS, conceal_while_used, redact
from tests.support.servers import offering


@pytest.fixture
def wait(monkeypatch):
    """Lets seconds pass, in a process that keeps only five secrets that are idle."""
    waited = []
    monkeypatch.setattr(redaction, "monotonic", lambda: sum(waited))
    monkeypatch.setattr(redaction, "RECENT_SECRETS", 5)
    monkeypatch.setattr(redaction, "_in_use", OrderedDict())
    return waited.append


def known(secrets):
    return [secret for secret in secrets if redact(secret) == "[redacted]"]


def test_a_flood_of_secrets_pushes_out_none_that_a_call_may_still_quote(wait):
    secrets = [conceal_while_used(f"flood/{n}.") for n in range(50)]
    assert known(secrets) == secrets and known(["flood%2F0."])
    wait(IDLE_SECONDS + 1)
    conceal_while_used(secrets[0])
    assert known(secrets) == [secrets[0], *secrets[-4:]]


async def test_replaced_tokens_and_keys_are_forgotten_and_the_others_are_not(serve, model, wait):
    hub = {"id": "pos", "url": "http://127.0.0.1:1/mcp", "auth": "oauth"}
    server = await serve(offering(model.agent(id="bot", api_key="the-key-in-the-file"), hubs=[hub]))
    grants, replaced = HubGrants(server.engine.catalog), []

    async def authorize(app, token):
        await grants.give(app, "pos", AccessToken(token, None, ()), still_valid=lambda: True)
        await grants.link(app, "pos")

    await authorize("rival-server", "the-token-of-an-idle-app")
    for n in range(10):
        replaced += [f"the-token-{n}.", f"the-key-{n}."]
        await authorize("acme-server", replaced[-2])
        await server.change("agents", "bot", api_key=replaced[-1])
        wait(IDLE_SECONDS + 1)
    assert known(replaced) == replaced[-5:]
    await grants.link("rival-server", "pos")
    kept = ["the-token-of-an-idle-app", "the-key-in-the-file", "acme-server-secret"]
    assert known(kept) == kept
