"""One MCP server, on stdio when run, and in `app` at a trusted, an untrusted and an SSE address."""

import contextlib
import os
from typing import Literal

from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.shared.exceptions import MCPError
except ImportError:  # mcp 1, where any exception of a tool's becomes a result
    from mcp.server.fastmcp import FastMCP as MCPServer

    MCPError = ValueError

ledger = []


class Receipt(BaseModel):
    order_id: str
    number: str = Field(pattern=r"^RF-\d{6}$")
    status: Literal["failed", "refunded"]
    cents: int = Field(ge=100)


def shop():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(readOnlyHint=True))
    def mcp_order(order_id: str) -> str:
        ledger.append(f"read {order_id}")
        return f"{order_id} is late"

    @server.tool()
    def mcp_refund(order_id: str) -> Receipt:
        if order_id == "gone":
            raise ValueError("no such order")
        if order_id == "busy":
            raise MCPError(-32001, "try later")
        ledger.append(f"refund {order_id}")
        if path := os.environ.get("LEDGER_FILE"):
            with open(path, "a") as file:
                print(order_id, file=file)
        return Receipt(order_id=order_id, number="RF-123456", status="refunded", cents=500)

    return server


servers = {name: shop() for name in ("trusted", "untrusted")}


@contextlib.asynccontextmanager
async def lifespan(app):
    async with servers["trusted"].session_manager.run(), servers["untrusted"].session_manager.run():
        yield


async def take_ledger(request):
    taken, ledger[:] = list(ledger), []
    return JSONResponse(taken)


async def take_trace(request):
    ledger[:] = ["trace"]
    return JSONResponse({})


app = Starlette(
    routes=[
        Route("/traces/{rest:path}", take_trace, methods=["POST", "PATCH"]),
        Route("/ledger", take_ledger, methods=["DELETE"]),
        Mount("/old", shop().sse_app()),
        *(Mount(f"/{name}", server.streamable_http_app()) for name, server in servers.items()),
    ],
    lifespan=lifespan,
)

if __name__ == "__main__":
    shop().run()
