"""One node on PostgreSQL, beside the SDK on DBOS with the same PostgreSQL, and what a call costs the database."""

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import tool_calls
from tools.postgres import KEY, Postgres

# Writers take turns, so the time spent in their statements bounds what all nodes together can do.
WRITING_MS = "SELECT sum(total_exec_time) FROM pg_stat_statements WHERE query LIKE '%FROM append(%'"
STORED_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


def run(bench: Bench) -> None:
    with Postgres(shared_preload_libraries="pg_stat_statements") as postgres:
        url = postgres.create()
        postgres.sql(url, "CREATE EXTENSION pg_stat_statements")
        with bench.agentlog(offering(), "--database-url", url, env={"AGENTLOG_KEY": KEY}) as node:
            node_before, database_before = node.cpu_seconds(), postgres.cpu_seconds()
            ours = bench.load(tool_calls(node.url + MCP))
            node_ms = (node.cpu_seconds() - node_before) * 1000 / ours.answers
            database_ms = (postgres.cpu_seconds() - database_before) * 1000 / ours.answers
            turn_ms = float(postgres.sql(url, WRITING_MS)) / ours.answers
            stored = float(postgres.sql(url, STORED_BYTES)) / ours.answers
            alone = bench.load(tool_calls(node.url + MCP), 1)
        dbos = bench.sdk("--dbos", postgres.create())
    bench.compare("`tools/call` on one PostgreSQL node, 64 clients", ours, dbos, "the SDK on DBOS with PostgreSQL", 10)
    bench.report("The same with one client", f"{alone.p50_ms:.1f} ms a call")
    bench.report("CPU for one call", f"{node_ms:.2f} ms in the node, {database_ms:.2f} ms in PostgreSQL")
    bench.report("One call's share of the writers' turn, and of the disk", f"{turn_ms:.3f} ms, {stored:,.0f} bytes")
    bench.report(
        "What one database carries, at most", f"{1000 / turn_ms:,.0f} calls/s: {node_ms / turn_ms:.1f} busy nodes"
    )
