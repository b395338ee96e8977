"""A page in real Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.programs import need

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """It says yes when asked. A script's error, a breach of the policy or an alert fails the test."""
    faults = []

    async def answer(dialog):
        if dialog.type != "confirm":
            faults.append(f"{dialog.type}: {dialog.message}")
        await dialog.accept()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need("chromium"), args=QUIET)
        page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.on("dialog", answer)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
        await browser.close()
    assert faults == []
