"""The OpenAPI document, made from the route table and the models that validate requests."""

import re
from typing import Any

from pydantic import TypeAdapter

from agentlog import __version__
from agentlog.catalog.entries import KINDS
from agentlog.catalog.sealing import SECRETS
from agentlog.log.events import Json
from agentlog.protocol import ADMIN_PATH
from agentlog.web.service import Route

_SCHEMAS = "#/components/schemas/"
_FILE_ONLY = ("CliAgent", "PythonAgent")
_SECURITY = {"partner": "app", "team": "token", "admin": "token"}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def openapi_document(routes: list[Route]) -> Json:
    routes = [route for route in routes if route.auth != "console" and route.method != "*"]
    bodies = [(n, "validation", _adapter(route.body)) for n, route in enumerate(routes) if route.body]
    roots, shared = TypeAdapter.json_schemas(bodies, ref_template=_SCHEMAS + "{model}")  # type: ignore[arg-type]
    schemas: Json = _over_http(shared.get("$defs", {}))
    shown, answers = _admin_answers()
    paths: dict[str, Json] = {}
    for n, route in enumerate(routes):
        path = re.sub(r":[^}]*}", "}", route.path)
        operation = paths.setdefault(path, {})[route.method.lower()] = _operation(route, path)
        if answer := answers.get((route.method, path.removeprefix(f"{ADMIN_PATH}/"))):
            success = operation["responses"].pop("2XX") | {"content": {"application/json": {"schema": answer[1]}}}
            operation["responses"][answer[0]] = success
        if route.body:
            body = _over_http(roots[n, "validation"])
            content = {"application/json": {"schema": _patch_of(body, schemas) if route.method == "PATCH" else body}}
            operation["requestBody"] = {"required": not path.endswith("/reset-secret"), "content": content}
    security = {
        "app": {"type": "http", "scheme": "basic", "description": "An App ID and its secret."},
        "token": {"type": "http", "scheme": "bearer", "description": "A person's token, or a role token."},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "agentlog", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas | shown | {"Error": _ERROR}, "securitySchemes": security},
    }


def _adapter(shape: Any) -> TypeAdapter[Any]:
    return shape if isinstance(shape, TypeAdapter) else TypeAdapter(shape)


def _operation(route: Route, path: str) -> Json:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    query = _adapter(route.query).json_schema() if route.query else {}
    for name, schema in query.get("properties", {}).items():
        value = schema.get("anyOf", [schema])[0]  # a query leaves a value out; it cannot say null
        parameters.append({"name": name, "in": "query", "required": name in query.get("required", ()), "schema": value})
    failure: Json = {"description": "The request was refused, or failed."}
    if route.role:
        failure["content"] = {"application/json": {"schema": {"$ref": _SCHEMAS + "Error"}}}
    return {
        "operationId": "_".join([route.method.lower(), *re.findall(r"\w+", path)]),
        "summary": route.summary,
        **({"description": f"Needs the role `{route.role.name}`, or a higher one."} if route.role else {}),
        "tags": [route.auth],
        "security": [{_SECURITY[route.auth]: []}] if route.auth in _SECURITY else [],
        "parameters": parameters,
        "responses": {"2XX": {"description": "Success."}, "default": failure},
    }


def _admin_answers() -> tuple[Json, dict[tuple[str, str], tuple[str, Json]]]:
    """The schemas of entries as they are shown, and each admin request's status and answer."""
    shapes = [(kind, "serialization", shape) for kind, shape in KINDS.items()]
    roots, shared = TypeAdapter.json_schemas(shapes, ref_template=_SCHEMAS + "Shown{model}")  # type: ignore[arg-type]
    shown = {f"Shown{name}": schema for name, schema in shared["$defs"].items()}
    for schema in shown.values():
        fields = schema.get("properties", {})
        fields.pop("trusted", None)
        if "enabled" in fields:
            fields["archived"] = {"const": True}
        if secrets := [name for name in SECRETS if fields.pop(name, None)]:
            fields["stored_secrets"] = _list({"enum": secrets})
    shown["ShownApp"]["properties"]["secret"] = {"type": "string", "description": "Only when it is made or reset."}
    shown["ShownPerson"]["properties"]["token"] = shown["ShownApp"]["properties"]["secret"]
    shown["ShownSkill"]["properties"]["version"] = {"type": ["integer", "null"]}
    text, maybe = {"type": "string"}, {"type": ["string", "null"]}
    event = _object(at=text, type=text, actor=maybe, stream=text, seq={"type": "integer"}, hash=text)
    answers = {("GET", "audit"): ("200", _object(events=_list(event), next=maybe))}
    for (kind, _), entry in roots.items():
        answers["GET", kind] = "200", _object(**{kind: _list(entry)})
        answers["POST", kind] = "201", entry
        answers["GET", f"{kind}/{{id}}"] = answers["PATCH", f"{kind}/{{id}}"] = "200", entry
        answers["POST", f"{kind}/{{id}}/archive"] = answers["POST", f"{kind}/{{id}}/unarchive"] = "200", entry
    answers["POST", "apps/{id}/reset-secret"] = answers["GET", "apps/{id}"]
    answers["POST", "people/{id}/reset-token"] = answers["GET", "people/{id}"]
    answers["POST", "skills/{id}/publish"] = answers["POST", "skills/{id}/accept-drift"] = answers["GET", "skills/{id}"]
    return shown, answers


def _object(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": list(fields)}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _over_http(node: Any) -> Any:
    """The schema without what only the config file may set."""
    if isinstance(node, list):
        return [_over_http(item) for item in node if item not in [{"$ref": _SCHEMAS + name} for name in _FILE_ONLY]]
    if not isinstance(node, dict):
        return node
    node = {name: _over_http(value) for name, value in node.items() if name not in (*_FILE_ONLY, "discriminator")}
    if "properties" in node:
        node["properties"] = {
            name: schema | {"writeOnly": True} if name in SECRETS else schema
            for name, schema in node["properties"].items()
            if name != "trusted" and not name.endswith("_env")
        }
        if node.get("title") == "MockAgent":  # the kind of an agent that names none
            node["required"] = ["name"]
    return node


def _patch_of(schema: Json, schemas: Json) -> Json:
    """Any of the fields of any variant, each of which may also be null."""
    fields: dict[str, list[Json]] = {}
    for variant in schema.get("oneOf", [schema]):
        for name, field in schemas[variant["$ref"].removeprefix(_SCHEMAS)]["properties"].items():
            known = fields.setdefault(name, [{"type": "null"}])
            for choice in field.get("anyOf", [field]):
                is_group = "properties" in schemas.get(choice.get("$ref", "").removeprefix(_SCHEMAS), {})
                choice = _patch_of(choice, schemas) if is_group else choice
                known += [choice] if choice not in known else []
    properties = {name: {"anyOf": choices} for name, choices in fields.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}
