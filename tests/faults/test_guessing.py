"""Guesses at secrets and tokens are slowed, and lock nobody out."""

import asyncio

import pytest

from agentlog import limits
from agentlog.protocol import V2_PATH
from tests.support.admin import TOKENS
from tests.support.partner import PATH, basic
from tests.support.servers import offering

GUESSER, HOLDER = "203.0.113.7", "198.51.100.2"  # they appear only in a header, as a proxy would put them


@pytest.fixture
async def server(serve, monkeypatch):
    """Time stands still for the allowances, and a wait is short."""
    monkeypatch.setattr("agentlog.web.guessing.monotonic", lambda: 1000.0)
    monkeypatch.setattr(limits, "GUESS_SECONDS", 1 / 64)
    config = offering()
    config["apps"][0]["secret"] = "admin-token"
    return await serve(config, tokens=TOKENS)


async def attempt(server, door, secret, address=GUESSER):
    """The status, with 200 for any that means the secret was accepted."""
    headers, form = {"X-Forwarded-For": f"10.0.0.1, {address}"}, None
    if door == "console":
        method, path, form = "POST", "/console/sign-in", {"token": secret}
    elif door in ("/v1/models", V2_PATH):
        method, path, headers["Authorization"] = "GET", door, f"Bearer acme-server:{secret}"
    elif door.startswith("/"):
        method, path, headers["Authorization"] = "GET", door, f"Bearer {secret}"
    else:
        method, path, headers["Authorization"] = "GET", PATH, basic(door, secret)
    request = server.http.request(method, server.url + path, headers=headers, data=form, allow_redirects=False)
    async with request as response:
        assert response.status != 429 or door == "console" or response.headers["Retry-After"] == "1"
        return response.status if response.status in (401, 429) else 200


async def guess(server, door):
    return await asyncio.gather(*(attempt(server, door, f"guess-{n}") for n in range(limits.GUESS_BURST + 10)))


@pytest.mark.parametrize("door", ["acme-server", "/v1/models", V2_PATH, "/status", "/admin/v1/apps", "console"])
async def test_past_the_allowance_a_guesser_learns_nothing_and_the_holder_goes_on(server, monkeypatch, door):
    assert await attempt(server, door, "admin-token", HOLDER) == 200
    assert sorted(await guess(server, door)) == [401] * limits.GUESS_BURST + [429] * 10
    assert await attempt(server, door, "admin-token") == 429
    assert await attempt(server, door, "admin-token", HOLDER) == 200
    assert sum(count for (_, why), count in server.runtime.refusals.totals.items() if why == "RATE_LIMITED") == 11
    monkeypatch.setattr("agentlog.web.guessing.monotonic", lambda: 1000 + limits.GUESS_SECONDS)
    assert [await attempt(server, door, secret) for secret in ("one-more", "another")] == [401, 429]


async def test_a_long_secret_works_at_once_even_from_the_guessers_address(server):
    for app in ("rival-server", "no-such-app"):
        assert 429 in await guess(server, app)
    assert await attempt(server, "rival-server", "rival-server-secret") == 200


async def test_a_client_that_repeats_an_old_secret_is_told_so_and_spends_nothing(server):
    assert {await attempt(server, "acme-server", "old-secret") for _ in range(limits.GUESS_BURST + 5)} == {401}
    assert await attempt(server, "acme-server", "admin-token", HOLDER) == 200
