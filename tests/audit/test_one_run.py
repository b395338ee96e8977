"""What the check of one run, which the console shows as its proof, makes of a store that has been tampered with."""

import json
from contextlib import closing

import pytest

from agentlog.audit.chain import Tampered
from agentlog.audit.checkpoints import Signer, sign_new_events
from agentlog.audit.export import export_lines
from agentlog.audit.intact import check_turns, intact_start
from agentlog.audit.verify import verify_conversation, verify_run
from agentlog.log.events.runs import RUN_ACCEPTED
from agentlog.log.location import Location
from agentlog.log.runs import find_run
from tests.audit.support import connect, unguarded_copy
from tests.audit.test_verify import KEYS, rehashed, rewrite, rows_of
from tests.support.logs import end

FIRST, SECOND = "1" * 32, "2" * 32


@pytest.fixture
async def copy(tmp_path):
    """Two turns of a conversation, each under a checkpoint of its own."""
    location, setup = Location(tmp_path / "data"), {"agents": [], "skills": [], "prompts": {}}
    async with location.open(write=True) as store:
        for turn, run_id in enumerate((FIRST, SECOND), 1):
            appender = store.appender(run_id)
            admission = {"origin": "partner", "owner": "app", "strategy": "solo", "conversation": "c", "turn": turn}
            appender.append(RUN_ACCEPTED, admission, {"text": "Refund 5", "setup": setup})
            await end(appender).durable()
            await sign_new_events(store, Signer(KEYS))
    return unguarded_copy(location, tmp_path / "copy")


def forge_first_turn(copy, shift=0, **checkpoint):
    """Rewrite its message and move its events by `shift` positions, and change these fields of checkpoint 1."""
    rows = []
    for row in rows_of(copy):
        if row.stream == FIRST:
            row = row._replace(position=row.position + shift, payload=row.payload.replace(b"Refund 5", b"Refund 9"))
        rows.append(row)
    rewrite(copy, rehashed(rows))
    with closing(connect(copy)) as db:  # its hash stays, since checkpoint 2 holds that
        sql = "UPDATE events SET envelope = json_patch(envelope, ?) WHERE stream = 'checkpoints' AND seq = 1"
        db.execute(sql, [json.dumps(checkpoint)])


async def proof_of(copy, run_id):
    async with copy.open(write=False) as store:
        return await verify_conversation(store, KEYS, await find_run(store, run_id))


async def test_a_rewritten_run_cannot_borrow_a_checkpoint_of_other_positions(copy):
    assert (await proof_of(copy, FIRST)).ok
    forge_first_turn(copy, until=0)
    assert "checkpoint 2 does not hold it" in str((await proof_of(copy, FIRST)).problem)


async def test_a_run_that_is_put_before_the_first_position_is_under_no_checkpoint(copy):
    rows = rows_of(copy)
    planted = [row._replace(stream="planted", position=row.position - 9) for row in rows if row.stream == FIRST]
    rewrite(copy, rehashed(planted + rows))
    async with copy.open(write=False) as store:
        assert "checkpoint 1 does not hold it" in str((await verify_run(store, KEYS, "planted")).problem)


async def test_a_checkpoint_is_not_trusted_for_having_the_number_of_one_that_was_checked(copy):
    assert (await proof_of(copy, SECOND)).ok
    forge_first_turn(copy, number=2)
    assert "turn 1 of its conversation" in str((await proof_of(copy, SECOND)).problem)


async def test_an_earlier_turn_that_no_checkpoint_covers_is_not_called_proved(copy):
    forge_first_turn(copy, shift=100)
    assert (await proof_of(copy, SECOND)).unproved == ["Turn 1: No checkpoint covers its last 2 events yet."]


async def test_a_run_whose_end_is_cut_off_is_not_called_whole(copy):
    async with copy.open(write=True) as store:
        await store.execute("DELETE FROM events WHERE stream = ? AND seq = 2", SECOND)
        await store.execute("DELETE FROM events WHERE stream = 'checkpoints' AND seq = 2")
        await sign_new_events(store, Signer(KEYS))
    assert "cut off" in " ".join((await proof_of(copy, SECOND)).unproved)


async def test_a_deleted_run_is_reported_as_tampered_with(copy):
    async with copy.open(write=False) as store:
        first, second = await find_run(store, FIRST), await find_run(store, SECOND)
        rewrite(copy, [row for row in rows_of(copy) if row.stream != FIRST])
        with pytest.raises(Tampered, match=f"event 1 of {FIRST}: it is missing"):
            await intact_start(store, first)
        with pytest.raises(Tampered, match="it is missing"):
            await check_turns(store, second)
        with pytest.raises(Tampered, match="it is missing"):
            [line async for line in export_lines(store, KEYS, SECOND)]
