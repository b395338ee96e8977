"""Why an admin erased or held something."""

import re
from typing import Annotated

from pydantic import StringConstraints

from agentlog import limits
from agentlog.log.events.audit import Reasoned

Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.AUDIT_REASON_CHARS)]


def recorded_reason(reason: str | None, subject: str | None) -> Reasoned:
    """A reason is never erased, so the subject is left out of it."""
    if reason and subject:
        whole = rf"(?<![0-9a-z]){re.escape(subject.strip())}(?![0-9a-z])"
        reason = re.sub(whole, "[subject]", reason, flags=re.IGNORECASE)
    return {"reason": reason} if reason else {}
