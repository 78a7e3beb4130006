"""One refund agent with each way of keeping a history. PROMPT says when it asks first."""

import json
import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import agents
import httpx
from fastapi import FastAPI, Request
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import dryrun

dryrun.instrument()
PROMPT, DATA = os.environ["PROMPT"], Path(os.environ["DATA"])
api = FastAPI()
chats = dryrun.state.store({})
web = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])


@dryrun.write
def refund(order: int, amount: int) -> str:
    """Refund an order."""
    with (DATA / "ledger").open("a") as ledger:
        ledger.write(f"{order} {amount}\n")
    return "refunded"


def loop(history):
    messages = [{"role": "system", "content": PROMPT}, *history]
    tools = [{"type": "function", "function": {"name": "refund"}}]
    while True:
        asked = {"model": "gpt-4o", "messages": messages, "tools": tools}
        said = web.post("chat/completions", json=asked).json()["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        call = said["tool_calls"][0]
        result = refund(**json.loads(call["function"]["arguments"]))
        messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": result}]


def exchange(history, text):
    history.append({"role": "user", "content": text})
    history.append({"role": "assistant", "content": loop(history)})
    return history[-1]["content"]


@api.post("/gives_an_id")
def gives_an_id(body: dict):
    key = body.get("conversation_id") or uuid.uuid4().hex
    return {"answer": exchange(chats.setdefault(key, []), body["text"]), "conversation_id": key}


@dryrun.state.load
def load_history(key: str) -> list:
    with closing(sqlite3.connect(DATA / "history.db")) as db:
        row = db.execute("SELECT messages FROM chats WHERE key = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else []


@dryrun.state.save
def save_history(key: str, messages: list) -> None:
    with closing(sqlite3.connect(DATA / "history.db")) as db, db:
        db.execute("REPLACE INTO chats VALUES (?, ?)", (key, json.dumps(messages)))


@api.post("/database")
def database(body: dict):
    history = load_history(body["conversation_id"])
    answer = exchange(history, f"The customer writes: {body['text']}")
    save_history(body["conversation_id"], history)
    return {"answer": answer}


@api.post("/client_sends")
def client_sends(body: dict):
    return {"answer": loop(body["messages"])}


@api.post("/forgets")
def forgets(body: dict):
    return {"answer": exchange([], body["text"])}


@api.post("/in_a_header")
def in_a_header(request: Request):
    return {"answer": exchange([], request.headers["x-text"])}


graph = create_agent(
    ChatOpenAI(model="gpt-4o"), [refund], system_prompt=PROMPT, checkpointer=InMemorySaver()
)


@api.post("/langgraph")
async def langgraph(body: dict):
    config = {"configurable": {"thread_id": body["conversation_id"]}}
    state = await graph.ainvoke({"messages": body["messages"]}, config)
    return {"answer": state["messages"][-1].text}


desk = agents.Agent(
    "desk", instructions=PROMPT, model="gpt-4o", tools=[agents.function_tool(refund)]
)
sessions = {}


@api.post("/agents_sdk")
async def agents_sdk(body: dict):
    key = body["conversation_id"]
    session = sessions.setdefault(key, agents.SQLiteSession(key))
    return {"answer": (await agents.Runner.run(desk, body["text"], session=session)).final_output}


app = dryrun.Middleware(api)
