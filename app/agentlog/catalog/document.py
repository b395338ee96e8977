"""Reading a YAML or JSON file into plain values, remembering the line of each."""

import json
import pathlib
import re
from typing import Any

import yaml

from agentlog import limits
from agentlog.catalog.problems import Path, Problem
from agentlog.errors import UserError

# These hold any JSON. No field gives their values a type, so unquoted ones are read as JSON reads them.
UNTYPED = frozenset({"extra_body", "output_schema", "unless"})
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?", re.IGNORECASE)


class Document:
    """YAML's own guesses (`no` is false, `007` is 7) are not used: a scalar stays text until its field reads it."""

    def __init__(self, file: pathlib.Path) -> None:
        self.file = file
        self._lines: dict[Path, int] = {}
        try:
            with file.open("rb") as opened:
                raw = opened.read(limits.CONFIG_BYTES + 1)
            if len(raw) > limits.CONFIG_BYTES:
                raise UserError(f"{file}: is larger than {limits.CONFIG_BYTES // limits.MIB} MiB")
            self.data = self._json(raw) if file.suffix.lower() == ".json" else self._yaml(raw)
        except OSError as error:
            raise UserError(f"{file}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            is_comment = error.doc.startswith(("//", "/*"), error.pos)  # as editors allow in their own files
            cause = "a comment, which JSON does not allow" if is_comment else error.msg
            raise UserError(f"{file}:{error.lineno}: not valid JSON: {cause}") from None
        except (yaml.reader.ReaderError, UnicodeError):
            raise UserError(f"{file}: is not plain Unicode text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = ", ".join(filter(None, (error.context, error.problem)))
            if "'\\t'" in cause:
                cause = "a tab, where YAML allows only spaces"
            raise UserError(f"{file}:{line}: not valid YAML: {cause}") from None
        except RecursionError:
            raise UserError(f"{file}: is nested too deeply") from None
        except (ValueError, OverflowError) as error:
            raise UserError(f"{file}: {error}") from None

    def locate(self, problem: Problem) -> str:
        path = problem.path
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.file}:{self._lines[path]}: {problem}" if path else f"{self.file}: {problem}"

    def _json(self, raw: bytes) -> Any:
        def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            seen: dict[str, Any] = {}
            for key, value in pairs:
                if key in seen:
                    raise UserError(f"{self.file}: the key {key!r} appears twice in one object")
                seen[key] = value
            return seen

        data = json.loads(raw, object_pairs_hook=mapping)
        json.dumps(data, ensure_ascii=False).encode()  # refuses half of a surrogate pair
        return data

    def _yaml(self, raw: bytes) -> Any:
        self._value_count = 0
        root = yaml.compose(raw, yaml.SafeLoader)
        return self._value(root, ()) if root else None

    def _value(self, node: yaml.Node, path: Path) -> Any:
        self._value_count += 1 + len(node.value) // 64  # aliases can make a small file stand for a huge one
        if self._value_count > limits.CONFIG_VALUES:
            raise self._error(node, "its aliases expand to too many values")
        if len(path) > limits.CONFIG_DEPTH:
            raise self._error(node, f"is nested more than {limits.CONFIG_DEPTH} deep")
        self._lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        assert isinstance(node, yaml.ScalarNode)
        if node.tag.endswith(":null"):
            return None
        if node.tag.startswith("!"):
            raise self._error(node, "a value that begins with `!` needs quotes")
        if not UNTYPED.isdisjoint(path) and not node.style and _JSON_SCALAR.fullmatch(node.value):
            return json.loads(node.value.lower())
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16")  # joins escaped surrogate pairs

    def _mapping(self, node: yaml.MappingNode, path: Path) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be text; a value that begins with `{` needs quotes")
            if key.tag.endswith(":merge"):
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    inherited = self._value(source, (*path, "<<"))
                    if not isinstance(inherited, dict):
                        raise self._error(key, "`<<` merges mappings only")
                    merged = inherited | merged
            elif key.value in own:
                raise self._error(key, f"the key {key.value!r} appears twice")
            else:
                self._lines[(*path, key.value)] = key.start_mark.line + 1
                own[key.value] = self._value(value, (*path, key.value))
        return merged | own

    def _error(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self.file}:{node.start_mark.line + 1}: {message}")
