"""Reading what a hub lists and returns. The input is any JSON, since many hubs are a little off the specification."""

import base64
import json
import re
from contextlib import suppress
from email.message import Message
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from agentlog import limits
from agentlog.catalog.pins import OVERSIZED, Shape
from agentlog.json_schemas import is_deeper
from agentlog.log.events import Json
from agentlog.outbound.charsets import codec_for, decoded

RISK_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(x-)?(csv|javascript|json|ndjson|jsonl|sql|toml|xml|yaml)$")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_BASE64 = re.compile(r"(data:[^,]{0,200};base64,)?[A-Za-z0-9+/]{4096,}={0,2}")
_TYPE_CHARS = 1000  # the standard library reads a type's parameters in quadratic time
_SHORT = 100  # characters; a value no longer than this is repeated, since its key may be what gives it meaning


def is_true(flag: Any) -> bool:
    return str(flag).lower() in ("true", "1")


def shape_of(tool: Json) -> Shape:
    """A schema that is beyond mending is kept, and fails only the skills that use this tool."""
    schema, hints = tool.get("inputSchema"), tool.get("annotations")
    schema = dict(schema) if isinstance(schema, dict) else {}
    schema["type"] = schema.get("type") or "object"
    for keyword in ("properties", "required"):
        if schema.get(keyword, ...) is None:
            del schema[keyword]
    if schema.get("properties") == []:  # as PHP writes an empty object
        schema["properties"] = {}
    hints = hints if isinstance(hints, dict) else {}
    shape = {
        "description": str(tool.get("description") or ""),
        "inputSchema": schema,
        "annotations": {name: is_true(hints[name]) for name in RISK_HINTS if hints.get(name) is not None},
    }
    return OVERSIZED if _is_over_the_limits(shape) else shape


def _is_over_the_limits(shape: Shape) -> bool:
    try:
        text = to_json(shape)  # unlike orjson, it takes integers past 64 bits
    except PydanticSerializationError:  # it is hundreds of levels deep
        return True
    if len(text) > limits.TOOL_SHAPE_BYTES:
        return True
    may_be_deep = text.count(b"{") + text.count(b"[") >= limits.TOOL_SHAPE_DEPTH  # most need no walk
    return may_be_deep and is_deeper(shape, limits.TOOL_SHAPE_DEPTH)


def result_text(result: Json) -> str:
    """All that a tool's result says, once, without media. Raises `ValueError` if it is no result."""
    content, structured = result.get("content"), result.get("structuredContent")
    if "content" not in result and structured is None:
        structured = {k: v for k, v in result.items() if k not in ("_meta", "isError", "resultType")} or None
    if not isinstance(content, list | str | dict | None):
        raise ValueError("its content is not a list")
    blocks = [content] if isinstance(content, str | dict) else content or []
    texts = [_block_text(block) for block in blocks if block is not None]
    if structured is not None and not _repeats(structured, blocks, texts):
        long = {text for text in texts if len(text) > _SHORT}
        media = {data for block in blocks if (data := _media_data(block))}
        texts.append(_dump(_pruned(structured, long, media)))
    return "\n".join(filter(None, texts))


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return _dump(block)
    kind, resource = block.get("type"), block.get("resource")
    if block.get("text") is not None:
        return _dump(block["text"])
    if kind == "resource_link":
        return f"[{block.get('name') or block.get('uri')}]({block.get('uri')})"
    if isinstance(resource, dict):
        text = resource.get("text")
        text = _blob_text(resource) if text is None else _dump(text)
        if text is not None:
            return text
    if kind in ("image", "audio", "resource") or _media_data(block):
        return f"[Left out: {kind or 'binary'} content.]"
    return "" if kind == "text" else _dump(_pruned(block, set(), set()))


def _blob_text(resource: Json) -> str | None:
    """The text of a blob whose type is one of text, or that names no useful type and reads as text."""
    header = Message()
    header["Content-Type"] = str(resource.get("mimeType") or "application/octet-stream")[:_TYPE_CHARS]
    kind = header.get_content_type()
    with suppress(ValueError, TypeError, LookupError):
        if _TEXT_TYPE.match(kind):
            codec = codec_for(header.get_content_charset("utf-8"))
            return decoded(base64.b64decode(resource["blob"] + "=="), codec)
        if kind == "application/octet-stream":
            text = decoded(base64.b64decode(resource["blob"] + "=="), "utf-8")
            return None if _CONTROL.search(text) else text
    return None


def _media_data(block: Any) -> str | None:
    """The Base64 of something that is shaped like a content block or a resource."""
    if not isinstance(block, dict):
        return None
    if isinstance(block.get("resource"), dict):
        block = block["resource"]
    data = None
    if block.get("type") in ("image", "audio", "blob"):
        data = block.get("data")
    elif "uri" in block or "mimeType" in block:
        data = block.get("blob")
    return data if isinstance(data, str) else None


def _repeats(structured: Any, blocks: list[Any], texts: list[str]) -> bool:
    """Whether the blocks say it already. Servers wrap a value that is no object in one, as in `{"result": 5}`."""
    values = [_parsed(text) for text in texts]
    readings = [*texts, *values, texts, values, *blocks, blocks]
    wrapped = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    if any(value in readings for value in (structured, *wrapped)):
        return True
    return isinstance(structured, dict) and "".join(_dump(structured).split()) in "".join("".join(texts).split())


def _pruned(value: Any, shown: set[str], media: set[str], enclosing_media: str | None = None) -> Any:
    """Without media, and without the texts that are `shown` already. `enclosing_media` is of the block it lies in."""
    if isinstance(value, str):
        if value == enclosing_media or value in media or _BASE64.fullmatch(value):
            return "[Left out: binary content.]"
        return "[As above.]" if value in shown else value
    if isinstance(value, dict):
        enclosing_media = _media_data(value) or enclosing_media
        return {key: _pruned(item, shown, media, enclosing_media) for key, item in value.items()}
    return [_pruned(item, shown, media, enclosing_media) for item in value] if isinstance(value, list) else value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _dump(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
