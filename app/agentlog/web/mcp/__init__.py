"""The partner endpoint: MCP over Streamable HTTP."""
