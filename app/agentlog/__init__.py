"""agentlog serves LLM agents and teams to other servers, and keeps every execution on the record."""

__version__ = "0.1.0"
