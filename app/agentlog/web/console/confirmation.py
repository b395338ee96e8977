"""Asking before a change of the catalog takes something away."""

from dataclasses import dataclass
from hashlib import sha256

from multidict import MultiDict

from agentlog.catalog.consequences import Loss, dropped_secrets, partners_losses
from agentlog.catalog.draft import Draft


@dataclass
class Unconfirmed(Exception):
    """The change was not made. A form that is sent again with this `token` as `confirmed` makes it."""

    secrets: list[str]  # the fields whose secrets it would drop
    losses: list[Loss]

    @property
    def token(self) -> str:
        """It has a word for each warning, so it confirms nothing that its page did not show."""
        warnings = ["asked", *self.secrets, *(f"{[app.id for app in loss.apps]} {loss.what}" for loss in self.losses)]
        return " ".join(sha256(warning.encode()).hexdigest()[:10] for warning in warnings)


def require_confirmation(form: MultiDict[str], draft: Draft, *, always_ask: bool = False) -> None:
    """Raises `Unconfirmed`."""
    secrets = [name for name in dropped_secrets(draft) if f"remove:{name}" not in form]
    question = Unconfirmed(secrets, partners_losses(draft))
    is_confirmed = set(question.token.split()) <= set(form.get("confirmed", "").split())
    if (always_ask or question.secrets or question.losses) and not is_confirmed:
        raise question
