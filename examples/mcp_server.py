"""The shop as an MCP server, on stdio. It knows nothing of Shadowlane."""

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from examples import shop

server = MCPServer("shop", log_level="WARNING")
server.add_tool(shop.get_order, annotations=ToolAnnotations(read_only_hint=True))
server.add_tool(shop.refund)

if __name__ == "__main__":
    server.run()
