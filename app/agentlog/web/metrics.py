"""Metrics for Prometheus. Those that are read from the store are the same on every node, and outlive a restart."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from agentlog.catalog.entries import Team
from agentlog.engine.team.roster import health_by_name
from agentlog.log.totals import Span, summed, totals_by, use_by_owner
from agentlog.projections.record import Record
from agentlog.web.service import Service

BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
Samples = Mapping[Any, float]  # by the values of their labels


class Metrics:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._buckets, self._seconds = [0] * (len(BUCKET_SECONDS) + 1), 0.0
        service.runtime.on_run_end.append(self._observe)

    def _observe(self, record: Record) -> None:
        assert record.ended
        seconds = record.ended.envelope["ms"] / 1000
        self._buckets[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self._seconds += seconds

    async def text(self) -> bytes:
        from prometheus_client import PROCESS_COLLECTOR, core, generate_latest

        families: list[core.Metric] = list(PROCESS_COLLECTOR.collect())
        for name, about, labels, samples in [*await self._of_the_store(), *self._of_this_node()]:
            kind = core.CounterMetricFamily if name.endswith("_total") else core.GaugeMetricFamily
            families.append(family := kind(f"agentlog_{name}", about, labels=labels))
            for values, value in samples.items():
                family.add_metric(values, value)
        buckets = list(zip([*map(str, BUCKET_SECONDS), "+Inf"], accumulate(self._buckets), strict=True))
        about = "Time at work of the runs that ended on this node"
        families.append(core.HistogramMetricFamily("agentlog_run_duration_seconds", about, buckets, self._seconds))
        return generate_latest(_Collected(families))

    async def _of_the_store(self) -> list[tuple[str, str, list[str], Samples]]:
        store, catalog = self._service.runtime.store, self._service.runtime.catalog
        names = {callee.id: callee.name for callee in (*catalog.agents.values(), *catalog.teams.values())}
        # What the catalog does not name, such as a run of several agents that are no team, shares the empty label.
        tallied = await totals_by(store, Span(), "owner", "agent")
        runs = summed(((owner, names.get(agent, "")), totals) for owner, agent, totals in tallied)
        health = await health_by_name(
            store, [callee for callee in catalog.named.values() if not isinstance(callee, Team)]
        )
        running = {(owner,): use.running for owner, use in (await use_by_owner(store)).items()}

        def of_runs(field: str, unit: float = 1) -> tuple[list[str], Samples]:
            return ["app", "agent"], {key: getattr(totals, field) / unit for key, totals in runs.items()}

        def of_calls(field: str) -> tuple[list[str], Samples]:
            return ["agent"], {(name,): getattr(counts, field) for name, counts in health.items()}

        return [
            ("runs_total", "Runs that have ended", *of_runs("runs")),
            ("run_errors_total", "Runs that have failed", *of_runs("errors")),
            ("run_seconds_total", "Time at work of ended runs", *of_runs("ms", 1000)),
            ("tokens_total", "Tokens that ended runs used", *of_runs("tokens")),
            ("cost_total", "What ended runs cost, at their agents' prices", *of_runs("cost")),
            ("runs_running", "Runs under way", ["app"], running),
            ("agent_calls_total", "Attempts to call an agent", *of_calls("calls")),
            ("agent_errors_total", "Attempts that failed", *of_calls("errors")),
            ("agent_timeouts_total", "Attempts that timed out", *of_calls("timeouts")),
        ]

    def _of_this_node(self) -> list[tuple[str, str, list[str], Samples]]:
        refusals, streams = self._service.runtime.refusals, self._service.streams
        capacity = self._service.runtime.capacity
        held_back = {(shortage,): count for shortage, count in capacity.refused.items()}
        return [
            (
                "refusals_total",
                "Requests that this node turned away",
                ["door", "reason"],
                refusals.totals,
            ),
            ("open_streams", "Clients that follow a run on this node", [], {(): streams.listeners.total()}),
            ("lag_seconds", "How far this node is behind with its streams or commits", [], {(): capacity.lag}),
            ("held_text_chars", "Text that runs and responses keep in memory", [], {(): capacity.chars}),
            ("overload_refusals_total", "New runs refused for lack of room", ["shortage"], held_back),
        ]


class _Collected:
    def __init__(self, families: list[Any]) -> None:
        self._families = families

    def collect(self) -> Iterator[Any]:
        return iter(self._families)
