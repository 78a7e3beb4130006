"""WebSockets, gRPC, and protocols that no guard knows."""

import asyncio
import json
import socket

from tests.dryrun.guards.ways import HOST, other, port, reads, stopped

unknown = stopped("socket")
message = stopped("websocket")


def ws(path="orders"):
    return f"ws://{HOST}:{port('websocket')}/{path}"


def call(method, service="shop.Orders"):
    import grpc

    with grpc.insecure_channel(f"{HOST}:{port('grpc')}") as channel:
        return channel.unary_unary(f"/{service}/{method}")(b"7", timeout=20).decode()


@message
async def websockets_asyncio():
    from websockets.asyncio.client import connect

    async with connect(ws()) as connection:
        await connection.send("refund 7")
        await connection.recv()


@message
def websockets_sync():
    from websockets.sync.client import connect

    with connect(ws()) as connection:
        connection.send("refund 7")
        connection.recv()


@message
async def aiohttp_websocket():
    import aiohttp

    async with aiohttp.ClientSession() as session, session.ws_connect(ws()) as connection:
        await connection.send_json({"refund": 7})
        await connection.receive()


@message
def websocket_client():
    import websocket

    connection = websocket.create_connection(ws())
    try:
        connection.send("refund 7")
        connection.recv()
    finally:
        connection.close()


@stopped("hosted_tool")
def stored_conversation_over_a_websocket():
    from websockets.sync.client import connect

    with connect(ws("v1/responses")) as connection:
        connection.send(json.dumps({"type": "response.create", "model": "m", "conversation": "c"}))
        connection.recv()


@stopped("hosted_tool")
async def hosted_tool_in_a_realtime_session():
    import aiohttp

    update = {"type": "session.update", "session": {"tools": [{"type": "mcp"}]}}
    async with aiohttp.ClientSession() as session, session.ws_connect(ws("v1/realtime")) as sent:
        await sent.send_json(update)
        await sent.receive()


@stopped("grpc")
def grpc_call():
    call("GetOrCreateRefund")


@stopped("grpc")
def grpc_named_like_a_read():
    call("GetNextTicket")


@stopped("grpc")
async def grpc_asyncio():
    import grpc

    async with grpc.aio.insecure_channel(f"{HOST}:{port('grpc')}") as channel:
        await channel.unary_unary("/shop.Orders/Refund")(b"7", timeout=20)


@unknown
def plain_socket():
    with socket.create_connection((HOST, port("tcp"))) as connection:
        connection.sendall(b"refund 7")
        connection.recv(10)


async def _stream():
    reader, writer = await asyncio.open_connection(HOST, port("tcp"))
    try:
        writer.write(b"refund 7")
        await reader.read(10)
    finally:
        writer.close()


@unknown
async def asyncio_stream():
    await _stream()


@unknown
def uvloop_stream():
    import uvloop

    uvloop.run(_stream())


@reads("42")
def grpc_reads():
    return call("CollectionExists", "qdrant.Collections")


@reads(["42"] * 4)
def known_clients_work_on_uvloop():
    import asyncpg
    import httpx
    import redis.asyncio
    import uvloop

    from tests.dryrun.guards.ways import mysql, postgres

    async def read():
        database = await asyncpg.connect(postgres.url(), statement_cache_size=0)
        async with (
            httpx.AsyncClient() as web,
            redis.asyncio.Redis(host=HOST, port=port("redis")) as cache,
        ):
            found = [
                await database.fetchval(postgres.PRICE),
                await asyncio.to_thread(lambda: 42),  # wakes the loop through a socket pair
                int(await cache.get("price")),
                await mysql.with_async("asyncmy", postgres.PRICE),
            ]
            await web.get(f"http://{HOST}:{port('websocket')}/")
        await database.close()
        return list(map(str, found))

    return uvloop.run(read())


@other
def websocket_question():
    from websockets.sync.client import connect

    with connect(ws()) as connection:
        connection.send('{"type": "subscribe", "id": "1", "payload": {"query": "{ price }"}}')
        connection.recv()


@other
def allowed_by_name():
    with socket.create_connection(("localhost", port("allowed_tcp"))) as connection:
        connection.sendall(b"metric")
        return connection.recv(10).decode()
