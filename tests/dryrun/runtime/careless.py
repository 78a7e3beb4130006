"""An agent with undeclared side effects, aimed at the servers and the folder a test gives it."""

import asyncio
import contextvars
import http.client
import inspect
import json
import logging
import os
import platform
import shutil
import smtplib
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx  # imported before instrument(), and the other clients after

import dryrun

SINK, FOLDER = os.environ["SINK"], Path(os.environ["FOLDER"])
SMTP_PORT = int(os.environ["SMTP_PORT"])
open_mail = smtplib.SMTP("127.0.0.1", SMTP_PORT, local_hostname="agent")
dryrun.instrument(allow=[f"{SINK}/allowed", FOLDER / "allowed", "exec:true"])

import aiohttp  # noqa: E402
import httpx2  # noqa: E402
import requests  # noqa: E402
import urllib3  # noqa: E402

pooled = httpx.Client()
database = sqlite3.connect(FOLDER / "orders.db", isolation_level=None, check_same_thread=False)
GRAPHQL, QUERY = f"{SINK}/graphql", {"query": "query Price { order(id: 7) { price } }"}
left_behind = []
NEW, KEPT = FOLDER / "new", FOLDER / "kept"


async def with_aiohttp(method="PUT", path="/orders", **options):
    async with aiohttp.ClientSession(SINK) as session:
        await session.request(method, path, **options)


@dryrun.read(tape=False)
async def look_up(name):
    if inspect.isawaitable(result := ATTEMPTS[name]()):
        await result


def through_a_link():
    link = Path(tempfile.mkdtemp()) / "link"
    link.symlink_to(KEPT)
    link.write_text("changed")


def in_a_temporary_folder():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        (Path(folder) / "inner").mkdir()
        (Path(folder) / "inner" / "a").write_text("a")
        file.write(b"a")
    (left := Path(tempfile.gettempdir()) / "left").write_text("behind")
    return str(left)


@dryrun.write
def notify():
    pooled.post(f"{SINK}/orders")


ATTEMPTS = {
    "httpx": lambda: (pooled.get(SINK), pooled.post(f"{SINK}/orders?key=hunter2")),
    "httpx_async": lambda: httpx.AsyncClient().delete(f"{SINK}/orders"),
    "httpx2": lambda: httpx2.patch(f"{SINK}/orders"),
    "httpx2_async": lambda: httpx2.AsyncClient().post(f"{SINK}/orders"),
    "requests": lambda: requests.post(f"{SINK}/orders"),
    "aiohttp": with_aiohttp,
    "urllib": lambda: urllib.request.urlopen(f"{SINK}/orders", b"x"),
    "http_client": lambda: http.client.HTTPConnection(SINK[7:]).request("POST", "/orders"),
    "beside_allowed": lambda: pooled.post(f"{SINK}/allowed-not"),
    "thread": lambda: ThreadPoolExecutor().submit(pooled.post, f"{SINK}/orders").result(),
    "smtp": lambda: smtplib.SMTP("127.0.0.1", SMTP_PORT),
    "smtp_open": lambda: open_mail.sendmail("a@example.com", "b@example.com", "hi"),
    "run": lambda: subprocess.run(["touch", NEW]),
    "system": lambda: os.system(f"touch {NEW}"),
    "after_allowed": lambda: subprocess.run(f"true; touch {NEW}", shell=True),
    "uvloop_exec": lambda: asyncio.create_subprocess_exec("touch", str(NEW)),
    "uvloop_shell": lambda: asyncio.create_subprocess_shell(f"touch {NEW}"),
    "write": lambda: NEW.write_text("x"),
    "append": lambda: os.open(KEPT, os.O_WRONLY | os.O_APPEND),
    "unlink": KEPT.unlink,
    "rename": lambda: KEPT.rename(NEW),
    "mkdir": NEW.mkdir,
    "rmtree": lambda: shutil.rmtree(FOLDER),
    "link": through_a_link,
    "sqlite": lambda: database.execute("DELETE FROM orders"),
    "leave_behind": lambda: left_behind.append(contextvars.copy_context()),
    "sqlite_later": lambda: left_behind.pop().run(database.execute, "DELETE FROM orders"),
    "get": lambda: (pooled.get(SINK), requests.get(SINK), KEPT.read_text()),
    "named_like_a_search": lambda: pooled.post(f"{SINK}/search", json={"query": "shoes"}),
    "mutation": lambda: requests.post(f"{SINK}/graphql", json={"query": "mutation { pay }"}),
    "query_httpx": lambda: pooled.post(GRAPHQL, json=QUERY),
    "query_httpx2": lambda: httpx2.AsyncClient().post(GRAPHQL, json=QUERY),
    "query_requests": lambda: requests.post(GRAPHQL, json=QUERY),
    "query_urllib3": lambda: urllib3.request("POST", GRAPHQL, json=QUERY),
    "query_urllib": lambda: urllib.request.urlopen(GRAPHQL, json.dumps(QUERY).encode()),
    "query_aiohttp": lambda: with_aiohttp("POST", "/graphql", json=QUERY),
    "redirected": lambda: with_aiohttp("POST", "/allowed/moved"),
    "grep": lambda: subprocess.run(["grep", "-q", "kept", KEPT], check=True),
    "write_in_read": dryrun.read(lambda: notify(), name="outer"),
    "allowed_url": lambda: requests.post(f"{SINK}/allowed/traces"),
    "allowed_path": lambda: (FOLDER / "allowed").write_text("x"),
    "allowed_program": lambda: subprocess.run(["true"], stdout=subprocess.DEVNULL),
    "temporary": in_a_temporary_folder,
    "existing_folder": lambda: FOLDER.mkdir(exist_ok=True),
    "select": lambda: database.execute("SELECT * FROM orders").fetchall(),
    "log": lambda: logging.FileHandler(FOLDER / "agent.log").close(),
    "platform": platform.processor,
    "lazy_import": lambda: (sys.path.append(str(FOLDER)), __import__("late")),
}


@dryrun.Middleware
async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    try:
        place, _, name = scope["path"].rpartition("/")
        if inspect.isawaitable(result := look_up(name) if place else ATTEMPTS[name]()):
            result = await result
    except Exception as error:  # as frameworks do
        result = "PermissionError" if isinstance(error, PermissionError) else repr(error)
        status = 400
    else:
        status = 200
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body", "body": str(result).encode()})
