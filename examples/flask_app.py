"""Flask around a synchronous LangChain agent, whose parallel tools run in threads."""

import sqlite3

from flask import Flask, request
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver

import dryrun
from examples import shop

dryrun.instrument(reads=["get_order", "ask_billing"])


def ask_billing(input: str) -> str:
    """Ask for a refund."""
    return billing.invoke({"messages": [input]})["messages"][-1].text


model = ChatOpenAI(model=shop.MODEL, stream_usage=True)
saver = SqliteSaver(sqlite3.connect(shop.DATA / "history.db", check_same_thread=False))
billing = create_agent(model, [shop.refund], system_prompt=shop.BILLING)
desk = create_agent(
    model, [shop.get_order, ask_billing], system_prompt=shop.DESK, checkpointer=saver
)
app = Flask(__name__)


@app.post("/chat")
def chat():
    config = {"configurable": {"thread_id": request.headers["X-Conversation-Id"]}}
    stream = desk.stream({"messages": [request.json["message"]]}, config, stream_mode="messages")
    words = (chunk.text for chunk, where in stream if where["langgraph_node"] == "model")
    return words, {"Content-Type": "text/plain; charset=utf-8"}


app.wsgi_app = dryrun.WSGIMiddleware(app.wsgi_app)
