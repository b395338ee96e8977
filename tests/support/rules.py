"""What every provider asks of a request, beyond its types."""

import re

import orjson


class Refusal(Exception):
    pass


def require(holds, rule):
    if not holds:
        raise Refusal(rule)


def check_turns(turns):
    """Each turn is a role, its texts, the ids of its calls and the ids of its results."""
    require(turns[0][0] == "user" and turns[-1][0] != "assistant", "must begin with a user, and not end with a reply")
    waiting, used = [], set()
    for role, texts, calls, results in turns:
        require(all(text.strip() for text in texts) and (texts or calls or results), "content must not be blank")
        require(set(results) <= set(waiting) and len(set(results)) == len(results), "a result must follow its call")
        waiting = [call for call in waiting if call not in results]
        require(role in ("tool", "call") or not waiting, "every call must have its result next")
        for call in calls:
            require(call and call not in used, "ids of calls must be unique")
            used.add(call)
        waiting += calls
    require(not waiting, "every call must have its result")


def check_tool(name, schema):
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "invalid name of a tool")
    require(schema.get("type") == "object" and "properties" in schema, "a tool's schema must be an object")
    require(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, "no combinators at the top level")


def check_closed(schema, all_required):
    require(not schema.keys() & {"oneOf", "not", "minimum", "maxLength"}, "unsupported keyword")
    if schema.get("type") == "object":
        require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        require(not all_required or set(schema.get("required", ())) == set(schema["properties"]), "all are required")
    for inner in (*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), schema.get("items")):
        if inner:
            check_closed(inner, all_required)


def check_chat(body):
    turns = []
    for message in body["messages"]:
        content, calls = message["content"], message.get("tool_calls", [])
        for call in calls:
            require(len(call["id"]) <= 40, "the id of a call is too long")
            require(isinstance(orjson.loads(call["function"]["arguments"]), dict), "arguments must be an object")
        texts = [content] if isinstance(content, str) else [part["text"] for part in content or ()]
        results = [message["tool_call_id"]] if message["role"] == "tool" else []
        if message["role"] != "system":
            turns.append((message["role"], texts, [call["id"] for call in calls], results))
    check_turns(turns)
    for tool in body.get("tools", ()):
        check_tool(tool["function"]["name"], tool["function"]["parameters"])
