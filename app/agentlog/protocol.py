"""The names and versions of MCP, and the paths, that the server shares with its clients."""

import re
from base64 import b64decode, b64encode

V1_PATH, V2_PATH = "/openapi/v1/agents/mcp", "/openapi/v2/agents/mcp"
ADMIN_PATH = "/admin/v1"
SESSION_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
STATELESS_VERSION = "2026-07-28"

# Keys of `_meta`, and the name of the tasks extension.
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
TASKS = "io.modelcontextprotocol/tasks"
SUBJECT = "agentlog/subject"
LABELS = "agentlog/labels"

# The parameter that the header Mcp-Name repeats, by method.
NAMED_BY = {"tools/call": "name", "tasks/get": "taskId", "tasks/update": "taskId", "tasks/cancel": "taskId"}

_PLAIN = re.compile(r"[\w.-]+", re.ASCII)
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


def wrap_header(text: str) -> str:
    """The text as a header's value: as it is if it is plain, and otherwise in MCP's Base64 wrapping."""
    return text if _PLAIN.fullmatch(text) else f"=?base64?{b64encode(text.encode()).decode()}?="


def unwrap_header(value: str) -> str | None:
    """None if the value is malformed."""
    wrapped = _WRAPPED.fullmatch(value)
    if not wrapped:
        return value if value.isascii() else None
    try:
        return b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
