"""The kinds of value that definitions are made of."""

import ipaddress
import re
import uuid
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from yarl import URL

from agentlog import limits

_NAMESPACE = uuid.UUID("0b8f6c0e-6f5c-4c59-9d0a-5a6e1d3c7b42")
NAME_BYTES = 256  # names go in envelopes, and only a short envelope lets erasure leave no stale bytes in SQLite
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,128}", re.ASCII)
_TRANSPORT_HEADERS = re.compile(
    r"accept(-encoding)?|connection|content-(encoding|length|type)|expect|host|te|trailer|transfer-encoding|upgrade"
    r"|last-event-id|mcp-.*"
)


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def restored(shape: Any, fields: dict[str, Any]) -> Any:
    """A definition from the record. It was valid when it was stored, so today's validators get no say.

    `shape` is its class or, for an agent, the union of the kinds' classes.
    """
    classes = _classes_in(shape)
    cls = classes[0] if len(classes) == 1 else next(c for c in classes if fields["kind"] in _kinds_of(c))
    values = dict(fields)
    for name, inner in _nested_in(cls).items():
        if isinstance(value := values.get(name), dict):
            values[name] = restored(inner, value)
        elif isinstance(value, list):
            values[name] = [restored(inner, item) for item in value]
    return cls.model_construct(**values)


def _classes_in(shape: Any) -> list[type[Definition]]:
    def walk(annotation: Any) -> Iterator[type[Definition]]:
        if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, Definition):
            yield annotation
        for argument in get_args(annotation):
            yield from walk(argument)

    return list(walk(shape))


def _kinds_of(cls: type[Definition]) -> tuple[str, ...]:
    return get_args(cls.model_fields["kind"].annotation)


@cache
def _nested_in(cls: type[Definition]) -> dict[str, Any]:
    """The fields that hold definitions themselves, with their annotations."""
    return {name: field.annotation for name, field in cls.model_fields.items() if _classes_in(field.annotation)}


def variables_of(entry: Definition) -> list[str]:
    """The environment variables that the entry takes secrets from."""
    variables: list[str] = []
    for field, value in entry:
        if not (field.endswith("_env") and value):
            continue
        if isinstance(value, str):
            variables.append(value)
        else:
            variables += value.values() if isinstance(value, dict) else value
    return variables


def derived_id(name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, name))


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=1024)
def origin(url: str | None) -> str | None:
    return None if url is None else str(URL(url).origin())


def _name(text: str) -> str:
    if not text or text != text.strip() or not text.isprintable() or "/" in text or text.startswith("$"):
        raise ValueError("must be printable text with no `/`, no `$` at the start and no space at either end")
    if len(text.encode()) > NAME_BYTES:
        raise ValueError(f"must be at most {NAME_BYTES} bytes of UTF-8")
    return text


def _id(text: str) -> str:
    if not (text.isascii() and text[:1].isalnum() and all(c.isalnum() or c in "._-" for c in text)):
        raise ValueError("must be letters, digits, `.`, `_` and `-`, beginning with a letter or digit")
    return text


def _web_address(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or not text.isprintable() or " " in text:
        raise ValueError("must be an http:// or https:// address")
    if url.user or url.password:
        raise ValueError("must not hold a user name or password: send them in a header, or a key in the query")
    return text


def _function_name(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError("must be module:function, as in shop:refund for the function refund in shop.py")
    return text


def _variable(text: str) -> str:
    if not (text.isascii() and text.isidentifier()):
        raise ValueError("must be the name of an environment variable, not its value")
    return text


def _secret(text: str) -> str:
    if not text.strip() or not text.strip().isprintable():
        raise ValueError("must be one line of text")
    return text.strip()


def _header_names(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("each key must be the name of an HTTP header, such as `api-key`")
        if _TRANSPORT_HEADERS.fullmatch(name.lower()):
            raise ValueError(f"cannot set {name}, which belongs to the protocol")
    return headers


def _split_commas(value: Any) -> Any:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Name = Annotated[str, Field(max_length=128), AfterValidator(_name)]
Id = Annotated[
    str, Field(max_length=100, json_schema_extra={"pattern": "^[A-Za-z0-9][A-Za-z0-9._-]*$"}), AfterValidator(_id)
]
WebAddress = Annotated[
    str, Field(max_length=2048, json_schema_extra={"pattern": "^https?://"}), AfterValidator(_web_address)
]
FunctionName = Annotated[str, Field(max_length=200), AfterValidator(_function_name)]
Variable = Annotated[str, AfterValidator(_variable)]
# The value itself in a file or a request. In the catalog, and so in every event, a keyed digest of it.
Secret = Annotated[str, Field(max_length=8192), AfterValidator(_secret)]
# By the header's name: its value, or the variable that holds it.
Headers = Annotated[dict[str, Secret], Field(max_length=limits.HEADERS), AfterValidator(_header_names)]
HeaderVariables = Annotated[dict[str, Variable], Field(max_length=limits.HEADERS), AfterValidator(_header_names)]
Environment = Annotated[
    dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]],
    Field(max_length=limits.HUB_VARIABLES),
]
Seconds = Annotated[float, Field(gt=0, le=7 * 86400)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Words = Annotated[list[str], BeforeValidator(_split_commas)]
AnyCase = BeforeValidator(_lower)
