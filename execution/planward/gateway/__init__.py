"""The MCP server, whose `tools/call` is a single call. It needs the `mcp` extra, so import it on use."""
