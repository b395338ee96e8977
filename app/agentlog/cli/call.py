"""`agentlog call`."""

import asyncio
import ssl
import sys
import uuid
from pathlib import Path

import click
import orjson

from agentlog.cli.options import json_option, on_interrupt, subject_options, with_location
from agentlog.cli.output import print_json, printable
from agentlog.client import AuthorizationRequired, CallFailed, Client, Progress, Rejected, Result, Unreachable
from agentlog.errors import Code, UserError
from agentlog.log.keys import load_keys
from agentlog.log.location import Location

FILE = click.Path(dir_okay=False, path_type=Path)
SECONDS = click.FloatRange(0)
_NO_DEMO = (Code.INVALID_CREDENTIALS, Code.APPLICATION_DISABLED)


@click.command()
@click.argument("agent")
@click.argument("message")
@click.option("--url", envvar="AGENTLOG_URL", show_envvar=True, help="By default, the server on the data folder.")
@click.option("--app", envvar="AGENTLOG_APP_ID", show_envvar=True, help="The App ID. Without --url, the demo app's.")
@click.option("--secret", envvar="AGENTLOG_APP_SECRET", show_envvar=True, help="The App Secret.")
@click.option("--request-id", help="Repeat one to get that call's answer, not a new execution.")
@click.option("--conversation", help="Continue this conversation.")
@subject_options
@click.option("--receipt", "receipt_file", type=FILE, help="Keep the result's receipt in this file.")
@click.option("--patience", default=120, show_default=True, type=SECONDS, help="Seconds to keep retrying.")
@click.option("--authorization-wait", default=0, type=SECONDS, help="Seconds to wait for a hub to be authorized.")
@click.option("--ca-file", type=FILE, help="Trust these PEM certificates, not the system's.")
@json_option
@with_location
async def call(
    location: Location,
    agent: str,
    message: str,
    url: str | None,
    app: str | None,
    secret: str | None,
    request_id: str | None,
    conversation: str | None,
    subject: str | None,
    labels: dict[str, str] | None,
    receipt_file: Path | None,
    patience: float,
    authorization_wait: float,
    ca_file: Path | None,
    as_json: bool,
) -> int:
    """Call an agent as a partner, retrying and resuming. A MESSAGE of - is read from standard input.

    Ctrl-C cancels the run. A second one leaves at once.
    """
    if receipt_file and not receipt_file.parent.is_dir():
        raise UserError(f"{receipt_file.parent} is not a folder")
    if request_id is not None and not request_id.strip():  # an unset variable must not turn a retry into a new run
        raise UserError("--request-id is empty")
    if demo := not (url or app or secret):
        url, app, secret = _local_url(location), *await _demo_app(location)
    if not (app and secret):
        raise UserError("give --app and --secret, or set AGENTLOG_APP_ID and AGENTLOG_APP_SECRET")
    request_id, display = request_id or uuid.uuid4().hex, CallDisplay(live=sys.stdout.isatty() and not as_json)
    try:
        message = sys.stdin.buffer.read().decode("utf-8-sig") if message == "-" else message
        orjson.dumps([agent, message, request_id, conversation, subject, labels])  # they need not have been UTF-8
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else None
        client = Client(url or _local_url(location), app, secret, patience=patience, tls=tls, on_retry=display.retrying)
    except (ValueError, OSError, orjson.JSONEncodeError) as error:
        raise UserError(f"cannot make the call: {error}") from None
    try:
        async with client:
            result = await client.call(
                agent,
                message,
                request_id=request_id,
                conversation_id=conversation,
                subject=subject,
                labels=labels,
                on_progress=display.progress,
                on_authorization=display.links if authorization_wait else None,
                authorization_seconds=authorization_wait,
                cancel=_cancel_on_interrupt(display, request_id),
            )
    except CallFailed as failure:
        display.note(str(failure))
        if isinstance(failure, AuthorizationRequired):
            display.links(failure.links)
            display.note(f"Then repeat this call with --request-id {request_id}")
        result = failure.result
    except Unreachable as error:
        display.note(f"{error}\nTo try again without executing twice, add --request-id {request_id}")
        return 1
    except Rejected as error:
        hint = "\nThis server has no demo app: give --app and --secret." if demo and error.code in _NO_DEMO else ""
        raise UserError(f"{error}{hint}") from None
    _report(result, display, receipt_file, as_json)
    return 1 if "errorCode" in result.content else 0


class CallDisplay:
    """Standard output gets the answer alone; a terminal gets it as it comes."""

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self._shown: list[str] = []

    def progress(self, progress: Progress) -> None:
        if progress.status == "waiting":
            self.note("Waiting for a person's approval.")
        if self._live and progress.text:
            if progress.offset == 0 and self._shown:
                self.note("The answer starts over.")
                self._shown = []
            self._shown.append(progress.text)
            click.echo(printable(progress.text), nl=False)

    def answer(self, text: str) -> None:
        shown, self._shown = "".join(self._shown), []
        click.echo(printable(text.removeprefix(shown) if text.startswith(shown) else f"\n{text}"))

    def note(self, text: str) -> None:
        click.echo(printable(f"\n{text}" if self._shown else text), err=True)

    def retrying(self, reason: str, wait: float) -> None:
        self.note(f"{reason}; trying again in {wait:.1f} s")

    def links(self, links: dict[str, str]) -> None:
        for hub, link in links.items():
            self.note(f"To authorize {hub}, open {link}")


def _report(result: Result, display: CallDisplay, receipt_file: Path | None, as_json: bool) -> None:
    if as_json:
        print_json({**result.content, "receipt": result.receipt})
    elif "answer" in result.content:
        display.answer(result.answer)
        if result.content.get("answerIncomplete"):
            display.note("The answer was cut short.")
    if result.receipt:
        receipt = orjson.dumps(result.receipt).decode()
        if not as_json:
            display.note(f"conversation {result.conversation_id}\nreceipt {receipt}")
        if receipt_file:
            try:
                receipt_file.write_text(receipt + "\n")
            except OSError as error:
                raise UserError(f"cannot write {receipt_file}: {error.strerror}") from None


def _cancel_on_interrupt(display: CallDisplay, request_id: str) -> asyncio.Event:
    cancel = asyncio.Event()

    async def interrupted() -> None:
        display.note(f"Cancelling request {request_id}. Press Ctrl-C again to leave at once.")
        cancel.set()

    on_interrupt(interrupted)
    return cancel


def _local_url(location: Location) -> str:
    if url := location.server_url():
        return url
    raise UserError(f"no server is running on {location.data_dir}: start one, or give --url")


async def _demo_app(location: Location) -> tuple[str, str]:
    from agentlog.catalog.demo import APP_ID, demo_secret

    async with location.open(write=False) as store:
        return APP_ID, demo_secret(await load_keys(store, location.data_dir))
