"""All that a log has erased, revoked or held, for a restored backup to repeat. The list has no text of users."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from agentlog import limits
from agentlog.audit.holds import HoldsInForce, snapshot_holds
from agentlog.catalog.catalog import read_catalog
from agentlog.catalog.fields import Definition
from agentlog.catalog.revocations import Revocations, list_revocations
from agentlog.errors import UserError
from agentlog.log.events.audit import LOG
from agentlog.log.evidence import erased_streams
from agentlog.log.store import Store


class ErasureList(Definition):
    log: str  # see `log_identity`
    erased: list[str]  # the streams of runs, sessions and imported histories
    revoked: Revocations
    held: HoldsInForce


async def log_identity(store: Store) -> str:
    """The hash of the event that created the log, which all of its copies share."""
    return "".join(row.hash.hex() for row in await store.rows(LOG, limit=1))


async def list_erasures(store: Store) -> ErasureList:
    erased = [stream async for stream in erased_streams(store)]
    revoked, held = list_revocations(await read_catalog(store)), await snapshot_holds(store)
    return ErasureList(log=await log_identity(store), erased=erased, revoked=revoked, held=held)


def read_erasure_list(file: Path) -> ErasureList:
    try:
        if file.stat().st_size > limits.ERASURE_LIST_BYTES:
            raise UserError(f"{file} is larger than {limits.ERASURE_LIST_BYTES // limits.MIB} MiB")
        return TypeAdapter(ErasureList).validate_json(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except (ValidationError, UnicodeError):
        raise UserError(f"{file} is not a whole list from `agentlog erase --export`") from None
