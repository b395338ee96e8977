"""Config files, as people really save them."""

import json
import time

import pytest
import yaml

from agentlog.catalog.config import load_config
from agentlog.errors import UserError
from tests.support.servers import ROOT, agentlog

CLEAN = """\
agents:
  - name: 客服
    kind: Mock
    capabilities: sums, words
    message_template: |
      {msg}
      twice
    delay: 0.50
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="c.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / name)

    return load


@pytest.mark.parametrize("file", sorted((ROOT / "config").glob("*.yaml")), ids=lambda file: file.name)
def test_the_examples_load(file):
    assert load_config(file).agents


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_make_no_difference(load, encoding, newline):
    as_json = json.dumps(yaml.safe_load(CLEAN), indent="\t", ensure_ascii=False)
    for text, name in [(CLEAN, "c.yaml"), (as_json, "c.json")]:
        (agent,) = load(text.replace("\n", newline).encode(encoding), name).agents
        assert (agent.name, agent.kind, agent.capabilities) == ("客服", "mock", ["sums", "words"])
        assert (agent.message_template, agent.delay) == ("{msg}\ntwice\n", 0.5)


@pytest.mark.parametrize("name", ["no", "007", "1.10", "1e3", "2026-01-01", "12:30", "0x1F", "true"])
def test_a_name_is_the_text_that_was_typed(load, name):
    config = load(f"agents:\n- name: {name}\n  general: no\ncompanies:\n- id: c\n  agents:\n  - {name}\n")
    assert [config.agents[0].name] == config.companies[0].agents == [name]
    assert config.agents[0].general is False


def test_anchors_merge_and_extra_body_keeps_its_types(load):
    text = "agents:\n- &a {name: a, kind: openai, extra_body: {top_p: 0.50, x: true, y: '7', z: null}}\n"
    first, second = load(text + "- {<<: *a, name: b}\nteams:\n").agents
    assert first.extra_body == second.extra_body == {"top_p": 0.5, "x": True, "y": "7", "z": None}
    assert first.id != second.id


def test_extra_body_is_read_as_json_would_be(load):
    text = "agents:\n- {name: a, kind: openai, extra_body: {x: [1e-5, -3, False, no, on, 010, 12:30, !!bool maybe]}}"
    assert load(text).agents[0].extra_body == {"x": [1e-5, -3, False, "no", "on", "010", "12:30", "maybe"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "c.yaml: is empty"),
        ("- a", "c.yaml: must be a mapping"),
        ("agent: []", "c.yaml:1: agent: unknown key; did you mean 'agents'?"),
        (
            "agents:\n- name: a\n  kind: openai\n  temprature: 1",
            "c.yaml:4: agents[0].temprature: unknown key; did you mean 'temperature'?",
        ),
        (
            "agents:\n- name: a\n  kind: fallback\n  backends:\n  - dely: 1",
            ":5: agents[0].backends[0].dely: unknown key; did you mean 'delay'?",
        ),
        ("agents:\n- name: a\n  kind: gpt", ":3: agents[0].kind: unknown kind 'gpt'"),
        ("agents:\n- kind: echo", ":2: agents[0].name: is required"),
        ("agents:\n- name: a\n  delay: 0,5", ":3: agents[0].delay: must be a number"),
        ("agents:\n- name: a\n  name: b", ":3: the key 'name' appears twice"),
        ("agents:\n- name: a\n- name: a", ":3: agents[1]: has the same name or id as agents[0]"),
        ("agents:\n\t- name: a", ":2: not valid YAML: a tab"),
        ("agents:\n- name: a\n  message_template: {msg}", ":3: agents[0].message_template: must be text"),
        ("agents:\n- name: a\n  skills: [s]", ":3: agents[0].skills[0]: unknown skill 's'"),
        (
            "agents: [{name: ab}]\nteams:\n- {name: t, agents: [abc]}",
            ":3: teams[0].agents[0]: unknown agent 'abc'; did you mean 'ab'?",
        ),
        (
            "agents: [{name: a}]\nteams:\n- name: t\n  agents: [a]\n  strategy: debate",
            ":5: teams[0].strategy: debate needs at least 2",
        ),
        ("apps:\n- {id: a, company: c}", ":2: apps[0].company: unknown company 'c'"),
        ("server: {allowed_origins: ['http://example.com']}", "must be an HTTPS origin"),
        (
            "agents:\n- {name: a, kind: openai, api_key_env: sk-hush-hush}",
            "must be the name of an environment variable",
        ),
        ("agents:\n- {name: a, kind: openai, base_url: 'http://u:hush@h'}", "must not hold a user name or password"),
        ("agents: !!python/object/apply:os.getpid []\nx: 1", "x: unknown key"),
        ("agents:\n- name: 客服".encode("gbk"), "save it as UTF-8"),
        ("agents:\n- name: " + "客" * 86, ":2: agents[0].name: must be at most 256 bytes"),
        ("agents: []\n---\nteams: []", ":2: not valid YAML: expected a single document"),
        ('agents:\n- name: "\\U99999999"', "c.yaml: "),
        ("agents:\n- {name: a, kind: openai, openai: {model: x}}", ":2: agents[0].openai: unknown key"),
        (
            "agents:\n- {name: a, kind: fallback, fallback: [b], backends: [{dely: 1}]}",
            "agents[0].backends[0].dely: unknown key",
        ),
        ("agents:\n- {name: a, kind: openai, extra_body: {seed: 99999999999999999999}}", "must be plain JSON"),
        ("agents:\n- {name: a, kind: openai, extra_body: {x: 1e999}}", ":2: agents[0].extra_body"),
        ("server: {allowed_origins: ['https://*.example.com']}", "`*` matches nothing"),
        ("server: {public_url: 'https://example.com/?a=1'}", "server.public_url: must have no `?`"),
        ("a: &a [*a]", "nested more than 32 deep"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_place(load, content, message):
    with pytest.raises(UserError) as raised:
        load(content)
    assert message in str(raised.value)
    assert "hush" not in str(raised.value)


def test_an_alias_bomb_is_refused(load):
    began = time.process_time()
    levels = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 10)}]\n" for n in range(12))
    with pytest.raises(UserError, match="aliases expand"):
        load("k0: &k0 x\n" + levels)
    assert time.process_time() - began < 10


def test_json_mistakes_are_named(load):
    for text, message in [('{\n"agents": [],}', "c.json:2: not valid JSON"), ('{"agents": [], "agents": []}', "twice")]:
        with pytest.raises(UserError, match=message):
            load(text, "c.json")


def test_a_comment_in_json_is_named(load):
    with pytest.raises(UserError, match=r"c\.json:2: not valid JSON: a comment"):
        load('{\n  // my servers\n  "mcpServers": {}}', "c.json")


async def test_check_reports_without_a_traceback(tmp_path):
    status, out, errors = await agentlog("check", "--config", ROOT / "config/deepseek.yaml")
    assert (status, "agents: writer, critic" in out, "DEEPSEEK_API_KEY is not set" in errors) == (0, True, True)
    missing = tmp_path / "none.yaml"
    assert await agentlog("check", "--config", missing) == (2, "", f"{missing}: No such file or directory\n")
