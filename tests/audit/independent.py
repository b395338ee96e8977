"""A verifier of exports, written from docs/export-format.md. It uses nothing of agentlog."""

import json
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def verify(data, public_key, receipt=None):
    """Raises unless the export is sound. Returns the run's answer."""
    lines = [line for line in (raw.rstrip(b"\r") for raw in data.removeprefix(b"\xef\xbb\xbf").split(b"\n")) if line]
    header, *body, seal = map(json.loads, lines)
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    assert (header["kind"], header["version"], header["key"]) == ("agentlog-export", 1, public_key)
    assert seal["kind"] == "seal"
    content = sha256(b"".join(line + b"\n" for line in lines[:-1])).hexdigest()
    key.verify(bytes.fromhex(seal["signature"]), f"agentlog export 1\n{content}".encode())

    streams, link, current = {}, None, None
    for line in body:
        if line["kind"] == "event":
            assert line["stream"] == current or line["stream"] not in streams
            events = streams.setdefault(current := line["stream"], [])
            assert line["seq"] == len(events) + 1
            text = "\n".join(str(line[name]) for name in ("stream", "seq", "type", "version", "at", "envelope"))
            link = sha256((link if events else bytes(32)) + bytes.fromhex(line["digest"]) + text.encode()).digest()
            assert link.hex() == line["hash"]
            if line["payload"] is not None:
                assert len(salt := bytes.fromhex(line["salt"])) == 16
                assert sha256(salt + line["payload"].encode()).hexdigest() == line["digest"]
            events.append(line)
        else:
            checkpoint, node, current = line["checkpoint"], link, None
            for before, after in line["path"]:
                assert len(before) % 64 == len(after) % 64 == 0
                node = sha256(b"agentlog tree node\n" + bytes.fromhex(before) + node + bytes.fromhex(after)).digest()
            assert (node.hex(), checkpoint["key"]) == (checkpoint["root"], public_key)
            names = ("number", "at", "after", "until", "events", "root", "previous", "key")
            statement = "\n".join(["agentlog checkpoint 1", *(str(checkpoint[name]) for name in names)])
            key.verify(bytes.fromhex(checkpoint["signature"]), statement.encode())

    for turn, (first, *rest) in enumerate(streams.values(), 1):
        assert json.loads(first["envelope"])["turn"] == turn
        *earlier, last = first, *rest
        assert last["payload"] is not None
        assert all((event["payload"] is None) == (last["type"] == "stream.erased") for event in earlier)
    assert list(streams)[-1] == header["run"]
    if receipt:
        assert streams[receipt["runId"]][receipt["seq"] - 1]["hash"] == receipt["hash"]

    payloads = [json.loads(event["payload"]) for event in streams[header["run"]]]
    return "".join(part if isinstance(part, str) else payloads[part - 1]["text"] for part in payloads[-1]["answer"])


def expand(value, sources, item=None):
    def inner(each, its_item=item):
        return expand(each, sources, its_item)

    if isinstance(value, list):
        return [inner(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "$object" in value:
        return {key: inner(each) for key, each in value["$object"].items()}
    if "$at" in value:
        found = sources | {"item": item}
        for key in value["$at"]:
            found = found[key]
        return found
    if "$text" in value:
        return "".join(sources["events"][p]["text"] if isinstance(p, int) else inner(p) for p in value["$text"])
    if "$join" in value:
        return [each for one in value["$join"] for each in inner(one)]
    if "$json" in value:
        return json.loads(inner(value["$json"]))
    if "$each" in value:
        (start, stop), shapes = value["$each"], value["as"]
        return [inner(shapes[n % len(shapes)], message) for n, message in enumerate(sources["memory"][start:stop])]
    return {key: inner(each) for key, each in value.items()}


def past_call(place, events):
    function = events[place["reply"]]["data"]["message"]["tool_calls"][place["index"]]["function"]
    outcome = events[place["outcome"]]
    return function | {"outcome": place["outcome"], "result": outcome.get("text", outcome.get("detail"))}


def recollected(memory, turns):
    """The sources `memory` and `calls` of a step."""
    said, calls = [], []
    for turn in (turns[n] for first, last in memory["turns"] for n in range(first, last + 1) if n in turns):
        answer = turn["answer"] or ""
        answer = answer if answer.strip(" \t\r\n") else memory.get("no_answer", answer)
        said += [("user", turn["question"]), ("assistant", answer)]
    for number, outcome in memory.get("calls", ()):
        (call,) = (call for call in turns[number]["calls"] if call["outcome"] == outcome)
        calls.append(call | {"result": call["result"][: memory["result_chars"]]})
    kept = said[-memory["messages"] :]
    return {"memory": [{"role": role, "content": text[: memory["chars"]]} for role, text in kept], "calls": calls}


def requests(data):
    """The kind and the exact bytes of each request in an export of runs that are not erased."""
    definitions, turns, streams, found = {}, {}, {}, []
    for line in map(json.loads, data.splitlines()):
        if line["kind"] == "event":
            streams.setdefault(line["stream"], []).append(line)
            definitions |= {sha256(t.encode()).hexdigest(): json.loads(t) for t in line.get("definitions", ())}

    def whole(value):
        return definitions[value] if isinstance(value, str) else value

    def whole_setup(value):
        setup = whole(value)
        setup = setup | {name: list(map(whole, setup[name])) for name in ("agents", "skills")}
        uses = {name: whole_setup(used) for name, used in setup.get("uses", {}).items()}
        return setup | {"prompts": whole(setup["prompts"]), "uses": uses}

    for turn, lines in enumerate(streams.values(), 1):
        events = {line["seq"]: json.loads(line["payload"]) for line in lines}
        sources = {"setup": whole_setup(events[1]["setup"]), "events": events, "requests": {}}
        turns |= {copy["turn"]: copy for copy in events[1].get("turns", ())}
        for line in lines:
            payload = events[line["seq"]]
            if line["type"] == "step.started":
                if memory := payload.get("memory"):
                    sources |= recollected(memory, turns)
                request = sources["requests"][line["seq"]] = expand(payload["request"], sources)
                body = json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()
                assert sha256(body).hexdigest()[:32] == payload["digest"]
                found.append((json.loads(line["envelope"])["kind"], body))
            elif line["type"] == "run.ended":
                ending = json.loads(line["envelope"])
                if ending["status"] == "completed" or ending.get("wrote"):
                    answer = expand({"$text": payload.get("answer", [])}, sources)
                    calls = [past_call(place, events) for place in ending.get("calls", ())]
                    turns[turn] = {"question": events[1]["text"], "answer": answer, "calls": calls}
    return found


def split_bundle(data, public_key):
    """Raises unless the bundle's own seal is sound. Returns its exports, each of which is still to be verified."""
    lines = [line for line in (raw.rstrip(b"\r") for raw in data.removeprefix(b"\xef\xbb\xbf").split(b"\n")) if line]
    header, seal = json.loads(lines[0]), json.loads(lines[-1])
    assert (header["kind"], header["version"], header["key"]) == ("agentlog-bundle", 1, public_key)
    assert seal["kind"] == "agentlog-bundle-seal"
    content = sha256(b"".join(line + b"\n" for line in lines[:-1])).hexdigest()
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    key.verify(bytes.fromhex(seal["signature"]), f"agentlog bundle 1\n{content}".encode())
    exports = []
    for line in lines[1:-1]:
        if json.loads(line)["kind"] == "agentlog-export":
            exports.append(b"")
        exports[-1] += line + b"\n"
    return exports
