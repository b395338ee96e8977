"""The console's visitors: one in a browser, and one that sends requests by hand."""

import html
import re
import sqlite3
from contextlib import closing
from typing import NamedTuple


async def sign_in(page, server, token="admin-token", path=""):
    await page.goto(f"{server.url}/console{path}")
    await page.get_by_label("Token").fill(token)
    await press(page, "Sign in")


async def press(page, name):
    """Click a button or a link, and wait for the page that it leads to."""
    async with page.expect_navigation():
        await (
            page.get_by_role("button", name=name, exact=True)
            .or_(page.get_by_role("link", name=name, exact=True))
            .click()
        )


class Answer(NamedTuple):
    status: int
    headers: object
    html: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def runs(self):
        """The ids in its list of runs."""
        return re.findall(r'<tr id="run-(\w+)"', self.html)

    def link(self, label):
        """The path under the console to which the link with this label leads."""
        return html.unescape(re.search(rf'href="/console([^"]*)"[^>]*>{label} ?<', self.html)[1])

    def value(self, name):
        return html.unescape(re.search(rf'name="{name}"[^>]* value="([^"]*)"', self.html)[1])


class Visitor:
    def __init__(self, server):
        self.server, self.cookie, self.csrf = server, "", ""

    async def sign_in(self, token="admin-token"):
        answer = await self.post("/sign-in", {"token": token})
        self.cookie = answer.headers["Set-Cookie"].partition(";")[0]
        self.csrf = (await self.get("")).value("csrf")
        return self

    async def get(self, path):
        return await self._send("GET", path)

    async def post(self, path, form=None, headers=None):
        return await self._send("POST", path, {"csrf": self.csrf, **(form or {})}, headers)

    async def confirm(self, path, form=None):
        """Send a form that the console asks about, and say yes."""
        question = await self.post(path, form)
        assert question.status == 409, question.text
        return await self.post(path, {**(form or {}), "confirmed": question.value("confirmed")})

    async def _send(self, method, path, form=None, headers=None):
        url, headers = f"{self.server.url}/console{path}", {"Cookie": self.cookie, **(headers or {})}
        async with self.server.http.request(method, url, data=form, headers=headers, allow_redirects=False) as response:
            return Answer(response.status, response.headers, await response.text())


async def team_run(server, prompt="hello", **fields):
    """The id of a run of the team API, once it has ended."""
    event, user = (
        {"type": "run", "prompt": prompt, "agents": ["echo"], **fields},
        {"Authorization": "Bearer user-token"},
    )
    async with server.http.post(f"{server.url}/run", json=event, headers=user) as response:
        return (await response.json())["meta"]["run_id"]


async def alter(server, change):
    """Change the database behind the server's back."""
    await server.stop()
    with closing(sqlite3.connect(server.location.data_dir / "events.db")) as db, db:
        db.executescript("DROP TRIGGER payloads_change_only_by_erasure; DROP TRIGGER envelopes_never_change")
        change(db)
    await server.restart()


def setting(columns, run_id, seq):
    return lambda db: db.execute(f"UPDATE events SET {columns} WHERE stream = ? AND seq = ?", (run_id, seq))


def replacing(old, new, run_id, seq):
    return setting(f"payload = CAST(replace(payload, '{old}', '{new}') AS BLOB)", run_id, seq)
