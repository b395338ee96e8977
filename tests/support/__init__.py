"""What tests share: real servers, a scripted model, and a partner that speaks raw MCP."""
