"""agentlog serves LLM agents and teams to other servers, and keeps every execution on the record.

The names here are for agents of the kind `python`. Each is imported when it is first used, so that the partner's
client and the commands load none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentlog.engine.python.failures import StepFailed
    from agentlog.engine.python.functions import idempotency_key, step
    from agentlog.engine.python.http import http_client
    from agentlog.engine.python.run import Run

__version__ = "0.2.0"
__all__ = ["Run", "StepFailed", "http_client", "idempotency_key", "step"]

_MODULES = {"Run": "run", "StepFailed": "failures", "http_client": "http"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'agentlog' has no attribute {name!r}")
    return getattr(import_module(f"agentlog.engine.python.{_MODULES.get(name, 'functions')}"), name)
