"""Where a run came from."""

from typing import Literal

from msgspec import Struct

from agentlog.log.events.runs import Admission, OriginFacts

FORK_OWNER = "operator:fork"


class Origin(Struct, frozen=True):
    """A `partner` is an app. An `operator` is the team API, the console or the terminal."""

    kind: Literal["partner", "operator", "fork"]
    owner: str  # an app's id, or else a name with a colon, so that the two never meet
    app: str | None = None  # whose hub grants the run uses; without one it has no tools
    company: str | None = None
    parent: str | None = None  # the run that it was forked from
    forked_by: str | None = None

    @classmethod
    def partner(cls, app: str, company: str) -> "Origin":
        return cls("partner", app, app, company)

    @classmethod
    def operator(cls, caller: str, app: str | None = None, company: str | None = None) -> "Origin":
        return cls("operator", caller, app, company)

    @classmethod
    def fork(cls, parent: str, app: str | None, actor: str | None = None, company: str | None = None) -> "Origin":
        return cls("fork", FORK_OWNER, app, company, parent, actor)

    @classmethod
    def of(cls, admission: Admission) -> "Origin":
        kind, owner = admission["origin"], admission["owner"]
        app = owner if kind == "partner" else admission.get("on_behalf")
        return cls(kind, owner, app, admission.get("company"), admission.get("parent"), admission.get("forked_by"))

    @property
    def charged_app(self) -> str | None:
        """The app whose permissions and quota apply, and under which the table `runs` lists the run."""
        return None if self.kind == "fork" else self.app

    @property
    def starter(self) -> str:
        """The caller who started the run."""
        return self.forked_by or self.owner

    def facts(self) -> OriginFacts:
        facts: OriginFacts = {"origin": self.kind, "owner": self.owner}
        if self.company:
            facts["company"] = self.company
        if self.parent:
            facts["parent"] = self.parent
        if self.forked_by:
            facts["forked_by"] = self.forked_by
        if self.app and self.kind != "partner":
            facts["on_behalf"] = self.app
        return facts
