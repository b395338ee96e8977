"""A page in real Chromium."""

import json
import shutil
import subprocess

import pytest
from playwright._impl._driver import compute_driver_executable
from playwright.async_api import async_playwright, expect

from tests.support.programs import need

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
# Without the first two lines, Chromium starts a spare process, and makes its address bar as a web page, for every test.
# Naming any feature replaces Playwright's own list, which is the rest.
UNUSED_FEATURES = (
    "SpareRendererForSitePerProcess,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PreloadTopChromeWebUI,RenderDocument,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,"
    "LensOverlay,MediaRouter,PaintHolding,ThirdPartyStoragePartitioning,AvoidCorsURLLoaderRestartOnRedirect,"
    "OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch,SkipListAccountsWithoutGaiaCookies"
)
FLAGS = [*QUIET, LOOPBACK_ONLY, "--disable-gpu", f"--disable-features={UNUSED_FEATURES}"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of the one browser that the tests share. It is a server, because each test has its own event loop."""
    options = tmp_path_factory.mktemp("chromium") / "options.json"
    program = shutil.which("chromium-headless-shell") or need("chromium")  # the same engine, without windows and tabs
    options.write_text(json.dumps({"executablePath": program, "args": FLAGS, "host": "127.0.0.1"}))
    # Not `python -m playwright`, which passes no signal on to this program.
    command = [*compute_driver_executable(), "launch-server", "--browser", "chromium", "--config", options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.terminate()


@pytest.fixture
async def page(chromium, tmp_path_factory, monkeypatch):
    """It says yes when asked. A script's error, a breach of the policy or an alert fails the test."""
    monkeypatch.setenv("NODE_COMPILE_CACHE", str(tmp_path_factory.getbasetemp() / "node"))  # each test starts a driver
    faults = []

    async def answer(dialog):
        if dialog.type != "confirm":
            faults.append(f"{dialog.type}: {dialog.message}")
        await dialog.accept()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect(chromium)
        page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.on("dialog", answer)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
        await browser.close()
    assert faults == []
