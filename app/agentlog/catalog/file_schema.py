"""The JSON Schema of the config file, for editors. `agentlog check` has the last word, and checks references too."""

from typing import Any

from agentlog.catalog.config import Config
from agentlog.catalog.mcp_servers import BLOCK
from agentlog.log.events import Json

_SET_BY_US = ("trusted", "required_env")


def file_schema() -> Json:
    schema = Config.model_json_schema()
    definitions = schema["$defs"]
    for definition in definitions.values():
        for name in _SET_BY_US:
            definition.get("properties", {}).pop(name, None)
    definitions["MockAgent"]["required"].remove("kind")  # the kind of an agent that names none
    # A backend is an agent that needs no name.
    backend = definitions["FallbackAgent"]["properties"]["backends"]["items"]
    backend["oneOf"] = [_unnamed(definitions[each["$ref"].rpartition("/")[2]]) for each in backend["oneOf"]]
    del backend["discriminator"]
    sections = schema["properties"] | {BLOCK: {"type": "object", "additionalProperties": {"type": "object"}}}
    schema["properties"] = {name: {"anyOf": [section, {"type": "null"}]} for name, section in sections.items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "agentlog's config file"}


def _unnamed(agent: dict[str, Any]) -> Json:
    return agent | {"required": [name for name in agent["required"] if name != "name"]}
