import pkgutil
import resource
import shutil
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import click
import orjson

from tools.benchmarks import scenarios
from tools.benchmarks.chart import chart
from tools.benchmarks.harness import Bench

SCENARIOS = [module.name for module in pkgutil.iter_modules(scenarios.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(SCENARIOS))
@click.option("--seconds", default=5, show_default=True, help="How long each load lasts.")
@click.option("--full", is_flag=True, help="Use the full sizes: millions of events, and ten minutes of load.")
@click.option("--json", "json_file", type=click.Path(path_type=Path), help="Also write the figures to this file.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Also draw the ratios in this SVG file.")
def main(names: tuple[str, ...], seconds: int, full: bool, json_file: Path | None, chart_file: Path | None) -> None:
    """Time the named scenarios, or all of them, and print a Markdown table. Peers are timed in the same run."""
    if not shutil.which("wrk"):
        raise click.ClickException("wrk is not installed")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Work | Measured | Target | Met |\n| --- | --- | --- | --- |")
    figures, peers = [], {}
    for name in names or SCENARIOS:
        with tempfile.TemporaryDirectory(prefix="agentlog-bench-") as folder:
            import_module(f"{scenarios.__name__}.{name}").run(Bench(Path(folder), seconds, full, figures, peers))
        if json_file:
            json_file.write_bytes(orjson.dumps([asdict(figure) for figure in figures], option=orjson.OPT_INDENT_2))
        if chart_file:
            chart_file.write_text(chart(figures))


main()
