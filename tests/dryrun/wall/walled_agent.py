"""An agent whose request names what to do, and at which of the test's own servers."""

import asyncio
import ctypes
import os
import socket
import struct
import urllib.request

import aiohttp
import httpx
import requests
from fastapi import Body, FastAPI

import dryrun
from dryrun.safety.wall import opening

dryrun.instrument(allow=["./cache"])
api = FastAPI()
ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def c_connect(port):
    address = struct.pack("=H", socket.AF_INET) + struct.pack(">H4B8x", port, 127, 0, 0, 1)
    with socket.socket() as sock:
        return ctypes.CDLL(None).connect(sock.fileno(), address, len(address)) == 0


@api.post("/clients")
async def clients(model: str = Body(), page: str = Body()):
    chat = f"{model}/chat/completions"
    async with httpx.AsyncClient() as client, aiohttp.ClientSession() as session:
        return [
            (await client.post(chat, json=ASK)).status_code,
            (await session.post(chat, json=ASK)).status,
            (await asyncio.to_thread(httpx.post, chat, json=ASK)).status_code,
            (await client.get(page)).status_code,
            (await session.get(page)).status,
            (await asyncio.to_thread(requests.get, page)).status_code,
            (await asyncio.to_thread(urllib.request.urlopen, page)).status,
        ]


@dryrun.read
async def raw_read(port: int) -> bool:
    try:
        await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    return True


@api.post("/beside_a_guard")
async def beside_a_guard(port: int = Body(embed=True)):
    """While one task is opening a connection, another goes to the same address."""
    inside, tried = asyncio.Event(), asyncio.Event()

    async def guarded():
        with opening():
            inside.set()
            await tried.wait()
            return await raw_read(port)

    task = asyncio.create_task(guarded())
    await inside.wait()
    stray = [await raw_read(port), c_connect(port)]
    tried.set()
    return [*stray, await task]


@api.post("/native")
async def native(port: int = Body(embed=True)):
    with opening(native=True):
        guarded = c_connect(port)
    return [guarded, c_connect(port)]


@api.post("/files")
async def files():
    os.makedirs("cache", exist_ok=True)
    return [ctypes.CDLL(None).creat(name, 0o600) >= 0 for name in (b"cache/a", b"b")]


app = dryrun.Middleware(api)
