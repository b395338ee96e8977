"""Checking a model's arguments against a tool's pinned schema, within a limit of time."""

from itertools import islice
from time import thread_time

from agentlog import limits
from agentlog.log.events import Json

_ERRORS_SHOWN = 5


class ArgumentChecker:
    """For the calls of one turn. They are checked back to back on the event loop, so they share one time limit."""

    def __init__(self) -> None:
        self._seconds_left = limits.VALIDATION_SECONDS

    def problems(self, schema: Json, arguments: Json) -> str | None:
        """Why the call must not be sent, in words for the model, or None if the arguments fit."""
        from agentlog.hubs.schemas import time_limit, validator_of

        if self._seconds_left <= 0:
            return "the other calls of this turn left no time to check them"
        began = thread_time()
        try:
            with time_limit(self._seconds_left):
                errors = list(islice(validator_of(schema).iter_errors(arguments), _ERRORS_SHOWN))
        except TimeoutError:
            self._seconds_left = 0
            return "the tool's schema takes too long to apply to them"
        except Exception as error:  # such as a remote or circular `$ref`, or a malformed pattern
            return f"the tool's schema cannot be applied: {str(error)[:300]}"
        finally:
            self._seconds_left -= thread_time() - began
        return "; ".join(f"{error.json_path[:100]}: {error.message[:300]}" for error in errors) or None
