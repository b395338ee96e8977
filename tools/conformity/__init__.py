"""The official MCP conformance suite, against the partner endpoints and the hub client."""
