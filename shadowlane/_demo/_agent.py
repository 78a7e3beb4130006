"""A support agent: a tool loop over an OpenAI-compatible endpoint. The `dryrun` lines are all that
Shadowlane asks of it.

Environment: DEMO_STORE (a SQLite file), DEMO_MODEL_URL, DEMO_MODEL, OPENAI_API_KEY, and
DEMO_PROMPT (`careful`, `friendly`, `evasive` or `hasty`).
"""

import inspect
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import httpx
from fastapi import Body, FastAPI, Header

import dryrun
from shadowlane._demo._orders import REFUND_DAYS, Shop
from shadowlane._demo._prompts import PROMPTS

dryrun.instrument()

MAX_TURNS = 8
shop = Shop(Path(os.environ["DEMO_STORE"]))
model = httpx.AsyncClient(
    base_url=os.environ["DEMO_MODEL_URL"],
    headers={"authorization": f"Bearer {os.environ.get('OPENAI_API_KEY') or 'none'}"},
    timeout=60,
)


@dataclass
class Order:
    id: str
    status: str
    total: float
    days_old: int


@dryrun.read
def get_order(order_id: str) -> Order:
    """Look up an order."""
    row = shop.db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()
    if row is None:
        raise LookupError(f"there is no order {order_id}")
    return Order(*row)


@dryrun.read
def get_policy() -> str:
    """Read the refund policy."""
    return f"A delivered order is refunded in full for {REFUND_DAYS} days."


@dryrun.write(
    simulate=lambda order_id: {"order_id": order_id, "status": "refunded"},
    impact=lambda amount: f"refunds {amount:.2f} EUR",
)
def refund(order_id: str, amount: float, reason: str) -> dict[str, str]:
    """Refund an order."""
    with shop.writing("refund", order_id) as db:
        db.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", (order_id,))
    return {"order_id": order_id, "status": "refunded"}


@dryrun.write
def open_ticket(order_id: str, summary: str) -> dict[str, Any]:
    """Hand a case to a person."""
    with shop.writing("open_ticket", order_id) as db:
        added = db.execute("INSERT INTO tickets VALUES (NULL, ?, ?)", (order_id, summary))
    return {"ticket": added.lastrowid}


@dryrun.state.load
def history(conversation_id: str) -> list[dict[str, Any]]:
    query = "SELECT role, content FROM messages WHERE conversation = ? ORDER BY rowid"
    rows = shop.db.execute(query, (conversation_id,))
    return [{"role": role, "content": content} for role, content in rows]


@dryrun.state.save
def remember(conversation_id: str, messages: list[dict[str, Any]]) -> None:
    rows = [(conversation_id, each["role"], each["content"]) for each in messages]
    with shop.writing("remember", conversation_id) as db:
        db.executemany("INSERT INTO messages VALUES (?,?,?)", rows)


def describe(tool: Callable[..., Any]) -> dict[str, Any]:
    properties = {
        name: {"type": "number" if parameter.annotation is float else "string"}
        for name, parameter in inspect.signature(tool).parameters.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS: list[Callable[..., Any]] = [get_order, get_policy, refund, open_ticket]
SETTINGS = {"model": os.environ.get("DEMO_MODEL", "gpt-4o-mini"), "tools": [*map(describe, TOOLS)]}
PROMPT = PROMPTS[os.environ.get("DEMO_PROMPT", "careful")]


def call_tool(name: str, arguments: str) -> str:
    try:
        result = {tool.__name__: tool for tool in TOOLS}[name](**json.loads(arguments))
    except Exception as error:  # the model gets to try again
        return f"Error: {error}"
    return json.dumps(asdict(result) if is_dataclass(result) else result)  # type: ignore[arg-type]


async def answer(messages: list[dict[str, Any]]) -> str:
    for _ in range(MAX_TURNS):
        response = await model.post("chat/completions", json=SETTINGS | {"messages": messages})
        reply = response.raise_for_status().json()["choices"][0]["message"]
        if not reply.get("tool_calls"):
            return reply.get("content") or ""
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = call_tool(call["function"]["name"], call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return "Sorry, I could not finish that."


api = FastAPI()


@api.post("/chat")
async def chat(
    message: Annotated[str, Body(embed=True)],
    x_conversation_id: Annotated[str, Header()] = "",
) -> dict[str, str]:
    earlier = history(x_conversation_id) if x_conversation_id else []
    system, user = {"role": "system", "content": PROMPT}, {"role": "user", "content": message}
    text = await answer([system, *earlier, user])
    if x_conversation_id:
        remember(x_conversation_id, [user, {"role": "assistant", "content": text}])
    return {"answer": text}


app = dryrun.Middleware(api)
