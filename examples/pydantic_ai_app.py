"""Pydantic AI: a delegate, and a history that the app keeps itself."""

from fastapi import Body, FastAPI, Header
from fastapi.responses import StreamingResponse
from pydantic_ai import Agent, ModelMessagesTypeAdapter, RunContext

import dryrun
from examples import history, shop

# A delegate is a read: it changes nothing itself, and its agent's writes are stopped one by one.
dryrun.instrument(reads=["get_order", "ask_billing"])

billing = Agent(f"openai:{shop.MODEL}", instructions=shop.BILLING, tools=[shop.refund])
desk = Agent(f"openai:{shop.MODEL}", instructions=shop.DESK, tools=[shop.get_order])
api = FastAPI()


@desk.tool
async def ask_billing(context: RunContext, input: str) -> str:
    """Ask for a refund."""
    return (await billing.run(input, usage=context.usage)).output


@api.post("/chat")
async def chat(message: str = Body(embed=True), x_conversation_id: str = Header()):
    async def words():
        earlier = ModelMessagesTypeAdapter.validate_python(history.load(x_conversation_id))
        async with desk.run_stream(message, message_history=earlier) as result:
            async for text in result.stream_text(delta=True):
                yield text
        messages = ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json")
        history.save(x_conversation_id, messages)

    return StreamingResponse(words(), media_type="text/plain")


app = dryrun.Middleware(api)
