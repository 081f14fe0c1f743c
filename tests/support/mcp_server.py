"""A real MCP server, run over stdio by the tests."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("sums", log_level="ERROR")
seen = []


@server.tool()
def add(a: int, b: int) -> str:
    """Add two numbers."""
    seen.append(a + b)
    return f"{a + b} (call {len(seen)})"


server.run()
