"""The Model Context Protocol: an index as three read-only tools for an agent."""

from xlnet_retrieval.errors import require_extra

require_extra("mcp", "The MCP server", "mcp")

from xlnet_retrieval.integrations.mcp.server import create_server

__all__ = ["create_server"]
