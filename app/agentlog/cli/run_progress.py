"""Showing a team at work, on standard error. A terminal also sees the replies that are still arriving."""

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from agentlog.cli.display import duration, indented, plain
from agentlog.log.events import Json

REPLY_CHARS = 2000  # of each step; `agentlog trace` has the rest


class RunProgress:
    def __init__(self, *, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        self._working: dict[str, tuple[str, str]] = {}  # by step: its title, and the end of its reply so far
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False)

    def __enter__(self) -> "RunProgress":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        self._console.print(plain(text, style), soft_wrap=True)

    def show(self, news: Json) -> None:
        """Take one event, as `projections.team.public_event` puts it."""
        step = news.get("step", "")
        match news["type"]:
            case "run.accepted":
                self.say(f"{news['strategy']}: {', '.join(news.get('agents', ()))} (run {news['run_id']})", "bold")
            case "step.started":
                agent = news.get("agent", "")
                self._working[step] = step if step.endswith(agent) else f"{step} ({agent})", ""
            case "step.streamed":
                title, text = self._working[step]
                self._working[step] = title, (text + news.get("text", ""))[-REPLY_CHARS:]
            case "step.finished":
                self._settle(news, "cached" if news.get("cached") else "done", "green", news.get("text", ""))
            case "step.failed":
                self._settle(news, news["reason"], "red", news.get("detail", ""))
        self._live.update(Group(*(self._line(title, text) for title, text in self._working.values())))

    def _settle(self, news: Json, status: str, color: str, text: str) -> None:
        title, _ = self._working.pop(news["step"])
        self.say(f"{title}: {status}, {duration(news['ms'])}", color)
        more = f" [{len(text) - REPLY_CHARS:,} more characters]" if len(text) > REPLY_CHARS else ""
        self._console.print(indented(text[:REPLY_CHARS] + more, "dim"), soft_wrap=True)

    def _line(self, title: str, text: str) -> Spinner:
        room = max(1, self._console.width - len(title) - 6)
        line = Text.assemble(plain(title, "cyan"), "  ", plain(" ".join(text.split())[-room:], "dim"))
        return Spinner("dots", line)
