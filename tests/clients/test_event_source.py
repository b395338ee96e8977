"""A browser's own EventSource, on /runs/{id}/events."""

from tests.support.servers import QUICK

FOLLOW = """({url, types}) => {
    window.seen = [];
    window.opened = 0;
    window.source = new EventSource(url);
    source.onopen = () => opened++;
    const note = (event) => seen.push({id: event.lastEventId, ...JSON.parse(event.data)});
    for (const type of types) source.addEventListener(type, note);
}"""
TYPES = ["run.accepted", "run.recovered", "run.ended", "step.started", "step.streamed", "step.finished", "step.failed"]


async def test_it_follows_resumes_after_a_drop_and_a_restart_and_stops_at_the_end(serve, model, http, page):
    server = await serve({"server": QUICK, "agents": [model.agent()]})
    model.hold("First")
    release = model.hold("Sec", "ond")
    run = {"type": "run", "prompt": "hi"}
    async with http.post(f"{server.url}/run", json=run, headers={"Prefer": "respond-async"}) as response:
        run_id = (await response.json())["run_id"]

    await page.goto(f"{server.url}/status")  # open mode lets in only pages of the server's own origin
    await page.evaluate(FOLLOW, {"url": f"/runs/{run_id}/events", "types": TYPES})
    await page.wait_for_function("() => seen.some((event) => event.text === 'First')")
    await server.service.streams.finish()
    await page.wait_for_function("() => opened === 2")
    await server.restart()
    await page.wait_for_function("() => seen.some((event) => event.text === 'Sec')")
    release.set()
    await page.wait_for_function("() => source.readyState === EventSource.CLOSED")

    seen, events = await page.evaluate("seen"), await server.events(run_id)
    assert [(event["id"], event["type"]) for event in seen] == [(str(event.seq), event.type) for event in events]
    assert seen[-1]["result"]["final"] == "Second"
    assert await page.evaluate("opened") == 3
