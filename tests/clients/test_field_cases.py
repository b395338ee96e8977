"""Requests that real clients and proxies send, and that are a little off."""

import html
import re

import pytest
from aiohttp import ClientSession, CookieJar, web

from tests.audit.support import ADMIN, WITH_TOKENS
from tests.clients.stateless import Stateless
from tests.support.partner import PATH, result_of, tool
from tests.support.servers import ROOT, offering

V2 = PATH.replace("v1", "v2")


async def ask(server, method, path, **options):
    async with server.http.request(method, server.url + path, allow_redirects=False, **options) as response:
        await response.read()
        return response


async def test_a_trailing_slash_is_served_with_no_redirect(serve):
    server = await serve(offering(), **WITH_TOKENS)
    for path in (PATH, V2):
        partner = await server.partner(path=f"{path}/")
        async with partner.start("echo") as response:
            assert (response.history, (await result_of(response))["isError"]) == ((), False)
    for method, path in [("POST", "/run/"), ("GET", "/health/"), ("GET", "/runs/"), ("GET", "/admin/v1/apps/")]:
        assert (await ask(server, method, path, headers=ADMIN, json={"type": "run", "prompt": "hi"})).status == 200


async def test_other_methods_get_405_head_works_and_the_root_leads_to_the_console(serve):
    server = await serve(offering(), **WITH_TOKENS)
    for method, path in [("PUT", PATH), ("OPTIONS", f"{PATH}/"), ("PATCH", V2)]:
        response = await ask(server, method, path)
        assert (response.status, response.headers["Allow"]) == (405, "POST, GET, DELETE")
        assert {"code": "METHOD_NOT_ALLOWED"}.items() <= (await response.json()).items()
    wrong = await ask(server, "GET", "/run")
    assert (wrong.status, wrong.headers["Allow"], (await ask(server, "GET", "/nothing")).status) == (405, "POST", 404)
    heads = [await ask(server, "HEAD", path, headers=ADMIN) for path in ("/health", "/livez", "/readyz")]
    assert [head.status for head in heads] == [200] * 3
    assert (await ask(server, "HEAD", "/health")).status == 401
    assert (await ask(server, "GET", "/")).headers["Location"] == "/console"


async def test_a_result_names_the_arguments_that_it_refuses(serve):
    partner = await (await serve(offering())).partner()
    async with partner.start("echo", toolCallId="call_1") as response:
        result = await result_of(response)
    assert result["structuredContent"]["invalidArguments"] == ["toolCallId"]
    assert result["content"][0]["text"].endswith("toolCallId.")
    async with partner.post(partner.message("tools/call", {"name": tool("echo")})) as response:
        assert (await result_of(response))["structuredContent"]["invalidArguments"] == ["requestId", "message"]
    many = await partner.call("echo", **{f"{n}{'x' * 1000}": 1 for n in range(100)})
    assert [len(name) for name in many["invalidArguments"]] == [64] * 10


async def test_a_listing_refuses_a_cursor_that_it_never_gave(serve):
    server = await serve(offering())
    partner = await server.partner()
    for cursor, is_refused in [("page-2", True), (0, True), (None, False), ("", False)]:
        async with partner.post(partner.message("tools/list", {"cursor": cursor})) as response:
            replies = await response.json(), (await Stateless(server).ask("tools/list", cursor=cursor))[1]
        for reply in replies:
            assert reply["error"]["message"].startswith("cursor") if is_refused else reply["result"]["tools"]


@pytest.mark.parametrize("through_the_proxy", [True, False])
async def test_the_console_keeps_the_path_of_its_public_address(serve, aiohttp_server, through_the_proxy):
    server = await serve(offering(server={"public_url": "http://127.0.0.1/agents/"}), **WITH_TOKENS)
    run_id = (await (await server.partner()).call("echo"))["runId"]

    async def strip(request):
        path, kept = request.path_qs.removeprefix("/agents"), ("Cookie", "Content-Type", "Location", "Set-Cookie")
        headers = {name: request.headers[name] for name in kept if name in request.headers}
        async with server.http.request(
            request.method, server.url + path, headers=headers, data=await request.read(), allow_redirects=False
        ) as reply:
            headers = {name: reply.headers[name] for name in kept if name in reply.headers}
            return web.Response(status=reply.status, headers=headers, body=await reply.read())

    (proxy := web.Application()).router.add_route("*", "/agents/{rest:.*}", strip)
    base = str((await aiohttp_server(proxy)).make_url("")) if through_the_proxy else server.url
    async with ClientSession(base, cookie_jar=CookieJar(unsafe=True), raise_for_status=True) as browser:
        async with browser.get("/agents/" if through_the_proxy else "/") as page:
            assert (page.url.path, page.url.query["next"]) == ("/agents/console/sign-in", "/agents/console")
        form = {"token": "admin-token", "next": "/agents/console/runs"}
        async with browser.post("/agents/console/sign-in", data=form) as page:
            assert page.url.path == "/agents/console/runs"
        links, seen = {"/agents/console"}, set()
        while link := next(iter(links - seen), None):
            seen.add(link)
            async with browser.get(link) as page:
                assert page.url.path == link.partition("?")[0]
                text = await page.text()
            found = re.findall(r'([\w-]+)="(/[^"#]*)', text) if page.content_type == "text/html" else []
            assert all(address.startswith("/agents/console") for _, address in found), link
            followed = (html.unescape(address) for name, address in found if name in ("href", "src"))
            links |= {re.sub(r"sort=\w+", "sort=name", each) for each in followed}  # one order of a table will do
    assert {f"/agents/console/runs/{run_id}/events", "/agents/console/static/console.css"} <= {
        link.partition("?")[0] for link in seen
    }


def test_no_template_has_a_link_without_the_prefix():
    for template in (ROOT / "app/agentlog/web/console").rglob("*.html"):
        assert not re.search(r"""["']/console""", template.read_text()), f"{template.name}: begin links with `root`"
