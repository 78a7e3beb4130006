"""The OpenAI Agents SDK: an agent as a tool, and a session."""

from agents import Agent, Runner, SQLiteSession, function_tool
from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse

import dryrun
from examples import shop

dryrun.instrument(reads=["get_order"])

billing = Agent(
    "billing", instructions=shop.BILLING, model=shop.MODEL, tools=[function_tool(shop.refund)]
)
desk = Agent(
    "desk",
    instructions=shop.DESK,
    model=shop.MODEL,
    tools=[function_tool(shop.get_order), billing.as_tool("ask_billing", "Ask for a refund.")],
)
api = FastAPI()


@api.post("/chat")
async def chat(message: str = Body(embed=True), x_conversation_id: str = Header()):
    async def words():
        session = SQLiteSession(x_conversation_id, shop.DATA / "history.db")
        async for event in Runner.run_streamed(desk, message, session=session).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta
        session.close()

    return StreamingResponse(words(), media_type="text/plain")


app = dryrun.Middleware(api)
