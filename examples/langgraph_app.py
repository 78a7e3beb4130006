"""LangChain and LangGraph: a sub-agent, and a checkpointer. Its reads are in shadowlane.yaml."""

from contextlib import asynccontextmanager

from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

import dryrun
from examples import shop

dryrun.instrument()

model = ChatOpenAI(model=shop.MODEL, stream_usage=True)
billing = create_agent(model, [shop.refund], system_prompt=shop.BILLING)


async def ask_billing(input: str) -> str:
    """Ask for a refund."""
    return (await billing.ainvoke({"messages": [input]}))["messages"][-1].text


@asynccontextmanager
async def lifespan(api: FastAPI):
    async with AsyncSqliteSaver.from_conn_string(str(shop.DATA / "history.db")) as saver:
        tools = [shop.get_order, ask_billing]
        api.state.desk = create_agent(model, tools, system_prompt=shop.DESK, checkpointer=saver)
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/chat")
async def chat(message: str = Body(embed=True), x_conversation_id: str = Header()):
    async def words():
        config = {"configurable": {"thread_id": x_conversation_id}}
        stream = api.state.desk.astream({"messages": [message]}, config, stream_mode="messages")
        async for chunk, where in stream:
            if where["langgraph_node"] == "model":
                yield chunk.text

    return StreamingResponse(words(), media_type="text/plain")


app = dryrun.Middleware(api)
