"""Answers as Markdown."""

import re
import time

import pytest

from agentlog.web.console.markdown import CHARS, Allowance, _parser, markdown
from tests.console.support import Visitor, team_run
from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.support.waiting import until


async def test_an_answer_is_formatted_and_its_raw_text_is_at_hand(serve):
    server = await serve(offering({"name": "bot", "message_template": "{msg}"}), tokens=TOKENS)
    said = "# 订单\n\n**Paid** <b>in full</b>\n\n| a | b |\n|---|--:|\n| 1 | 2 |"
    run_id = (await (await server.partner()).call("bot", said))["runId"]
    html = (await (await Visitor(server).sign_in()).get(f"/runs/{run_id}")).html
    assert "<h4>订单</h4>\n<p><strong>Paid</strong> &lt;b&gt;in full&lt;/b&gt;</p>" in html
    assert '<td class="right">2</td>' in html
    assert "**Paid** &lt;b&gt;" in html.partition("Raw text")[2]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "[a](javascript:alert(1)) [b](JaVa&#83;cript:x) <vbscript:x> [c](data:text/html,x)",
        "[a](/console/sign-out) [b](//elsewhere.test)",
        "![a](data:image/png;base64,AAAA)",
    ],
)
def test_markup_and_unsafe_links_stay_text(text):
    assert "<" not in markdown(f"*x* {text}", Allowance()).removeprefix("<p><em>x</em>").removesuffix("</p>\n")


def test_bold_text_in_chinese_needs_no_space_beside_it():
    assert markdown("**金额：**500元，说**“好”**吧", Allowance()) == (
        "<p><strong>金额：</strong>500元，说<strong>“好”</strong>吧</p>\n"
    )


async def test_a_page_formats_its_newest_answers_and_leaves_the_rest_raw(serve):
    long = "{msg}\n\n" + "- *a* b\n" * 400
    server = await serve(offering({"name": "echo", "message_template": long}), tokens=TOKENS)
    for turn in range(6):
        last = await team_run(server, f"**turn {turn}** &lt; </markdown>", session_id="s", strategy="broadcast")
    html = (await (await Visitor(server).sign_in()).get(f"/runs/{last}/conversation")).html
    formatted = re.findall(r"<strong>turn (\d)</strong> &lt; &lt;/markdown&gt;", html)
    assert ("5" in formatted, "0" in formatted, html.count("- *a* b")) == (True, False, 6 * 400)


def test_an_image_is_only_a_link_that_shows_where_it_leads():
    html = markdown('![chart](https://elsewhere.test/a.png "harmless")', Allowance())
    assert "<img" not in html
    assert 'title="https://elsewhere.test/a.png" rel="noopener noreferrer nofollow"' in html


@pytest.mark.parametrize(
    "text",
    [
        "[" * CHARS,
        "*a **b " * (CHARS // 7),
        "> " * (CHARS // 2),
        "[a](<" * (CHARS // 5),
        "|a" * 250 + "\n" + "|-" * 250 + "\nx" * 250,
        f"[a]: https://a.test/{'x' * 9000}\n\n" + "[a] " * 2000,
        "*x* " * CHARS,
        "> " * 18 + "a\n" * 9000,
        "[a]: https://a.test\n" * 1000,
    ],
    ids=range(9),
)
def test_a_text_that_is_made_to_be_slow_takes_little_time_and_space(text):
    markdown("*warm*", Allowance())
    began = time.thread_time()
    html = markdown(text, Allowance())
    assert time.thread_time() - began < 0.5
    assert len(html or "") <= 20 * CHARS
    assert html is None or html.striptags()


async def test_the_parser_is_loaded_once_the_console_is_opened_and_no_sooner(serve):
    _parser.cache_clear()
    server = await serve(offering(), tokens=TOKENS)
    await team_run(server)
    assert _parser.cache_info().currsize == 0
    await Visitor(server).get("/sign-in")
    await until(lambda: _parser.cache_info().currsize)
