"""`agentlog verify`."""

import os
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import click
import orjson

from agentlog import limits
from agentlog.audit.anchors import Anchors, Receipt
from agentlog.audit.bundle import verify_file
from agentlog.audit.chain import Findings
from agentlog.audit.checkpoints import Signer, as_checkpoint
from agentlog.audit.verify import verify_log
from agentlog.cli import display
from agentlog.cli.display import bullets, heading, plain, progress, show
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json
from agentlog.errors import Refused, UserError
from agentlog.log.keys import KEY_FILE, load_keys
from agentlog.log.location import Location

T = TypeVar("T")

_KEY = re.compile("[0-9a-fA-F]{64}")


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--public-key", metavar="KEY", help="The key that it must be signed with: 64 hex digits, or a file.")
@click.option("--checkpoint", metavar="FILE", help="A checkpoint that was kept elsewhere.")
@click.option("--receipt", metavar="FILE", help="A caller's receipt, or the whole result that carries it.")
@json_option
@with_location
async def verify(
    location: Location,
    file: Path | None,
    public_key: str | None,
    checkpoint: str | None,
    receipt: str | None,
    as_json: bool,
) -> int:
    """Check the log, or an exported FILE, and say what that proves. Each option may also be JSON itself."""
    anchors = Anchors(
        public_key=_read_option("--public-key", public_key, _public_key),
        checkpoint=_read_option("--checkpoint", checkpoint, lambda text: as_checkpoint(_json(text))),
        receipt=_read_option("--receipt", receipt, lambda text: Receipt.of(_json(text))),
    )
    findings = verify_file(file, anchors) if file else await _verify_log(location, anchors)
    if as_json:
        print_json({"ok": findings.ok, **asdict(findings)})
    else:
        _show_findings(str(file or "The log"), findings)
    return int(not findings.ok)


async def _verify_log(location: Location, anchors: Anchors) -> Findings:
    async with location.open(write=False) as store:
        with progress("Verifying", await store.settled()) as advance:
            unusable = None
            if os.environ.get("AGENTLOG_KEY") or (location.data_dir / KEY_FILE).exists():
                try:
                    anchors = replace(anchors, own_key=Signer(await load_keys(store, location.data_dir)).key)
                except (UserError, Refused, RuntimeError, LookupError, TypeError, ValueError) as error:
                    unusable = error  # perhaps because the log's first event was tampered with, which is said first
            findings = await verify_log(store, anchors, advance)
    return Findings(f"it does not fit the key at hand: {unusable}") if findings.ok and unusable else findings


def _show_findings(subject: str, findings: Findings) -> None:
    if not findings.ok:
        show(plain(f"{subject} does not verify.", f"bold {display.BAD}"))
        show(bullets(plain("✗", display.BAD), [f"{str(findings.problem)[0].upper()}{str(findings.problem)[1:]}."]))
        return
    show(plain(f"{subject} verifies.", f"bold {display.GOOD}"), bullets(plain("✓", display.GOOD), findings.proved))
    if findings.unproved:
        show(heading("Not proved"), bullets(plain("?", display.ODD), findings.unproved))
    if findings.key:
        show(display.hint(f"Public key {findings.key}"))


def _read_option(option: str, value: str | None, parse: Callable[[str], T]) -> T | None:
    if value is None:
        return None
    try:
        if not (value.lstrip().startswith("{") or _KEY.fullmatch(value)):
            with open(value, "rb") as file:
                data = file.read(limits.ANCHOR_BYTES + 1)
            if len(data) > limits.ANCHOR_BYTES:
                raise ValueError(f"{value} is larger than {limits.ANCHOR_BYTES // limits.MIB} MiB")
            value = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return parse(value.strip())
    except OSError as error:
        raise UserError(f"{option}: cannot read {value}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def _json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _public_key(text: str) -> str:
    key = as_checkpoint(_json(text))["key"] if text.startswith("{") else text
    if not _KEY.fullmatch(key):
        raise ValueError("a public key is 64 hex digits")
    return key.lower()
