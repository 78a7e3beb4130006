"""What the gateway's benchmark runs beside it: nginx, a FastAPI proxy, and small upstreams."""

import asyncio
import json
import os
import re
import resource
import sys
from pathlib import Path

import httpx
import uvloop
from fastapi import FastAPI, Request, Response

import dryrun
from benchmarks.real_size_text import PROMPT
from harness.processes import find_program, free_port

EVENTS = 10
EVENT = b"data: " + b"x" * 92 + b"\n\n"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def nginx(processes, server, upstreams=""):
    """One process, without logs, holding bodies in memory. Returns it and its port."""
    port, folder = free_port(), processes.folder
    path = folder / f"nginx-{port}.conf"
    connections = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    path.write_text(f"""
        daemon off; master_process off; pid {folder}/nginx-{port}.pid;
        events {{ worker_connections {connections}; }}
        http {{
            {" ".join(f"{name}_temp_path {folder}/nginx;" for name in _TEMPORARY)}
            access_log off; keepalive_requests 100000000; client_body_buffer_size 64k;
            {upstreams}
            server {{ listen 127.0.0.1:{port} backlog=4096; {server} }}
        }}""")
    process = processes.start(find_program("nginx"), "-e", "stderr", "-c", path)
    return process.wait_for_port(port), port


def nginx_mirror(processes, primary, candidate, more=""):
    upstreams = "".join(
        f"upstream {name} {{ server 127.0.0.1:{port}; keepalive 2000; keepalive_requests 999999; }}"
        for name, port in (("primary", primary), ("candidate", candidate))
    )
    server = f"""proxy_http_version 1.1; proxy_set_header Connection ""; {more}
        location / {{ mirror /mirror; proxy_pass http://primary; }}
        location = /mirror {{ internal; proxy_pass http://candidate$request_uri; }}"""
    return nginx(processes, server, upstreams)


def nginx_answering(processes, size, is_chat=False):
    # One parameter of nginx's config holds at most 4 KB.
    part, body = "x" * 1000, "$part" * (size // 1000)
    if is_chat:
        part, body = re.sub(r"[^A-Za-z.,]", " ", PROMPT[:1000]), json.dumps({"answer": body})
    return nginx(processes, f"set $part '{part}'; location / {{ return 200 '{body}'; }}")


fastapi_proxy = FastAPI()
_client = httpx.AsyncClient(base_url=os.environ.get("PRIMARY", ""), timeout=60, trust_env=False)


@fastapi_proxy.post("/{path:path}")
async def forward(path: str, request: Request):
    """It only forwards, which is less than the others do."""
    reply = await _client.post(path, content=await request.body(), headers=request.headers.raw)
    return Response(reply.content, reply.status_code, dict(reply.headers))


async def plain_agent(scope, receive, send):
    """Takes a second while the file SLOW_IF exists."""
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    dryrun.turn(input_tokens=500, output_tokens=500)
    if (flag := os.environ.get("SLOW_IF")) and Path(flag).exists():
        await asyncio.sleep(1)
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"x" * 2000})


agent = dryrun.Middleware(plain_agent)


async def serve_streams(port, streams):
    """No stream goes past its first event until all of them are open."""
    all_open = asyncio.Barrier(streams)
    chunk = b"%x\r\n%b\r\n" % (len(EVENT), EVENT)

    async def stream(reader, writer):
        if await reader.read(1):
            await reader.readuntil(b"x\n")  # the request's body
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                b"Transfer-Encoding: chunked\r\n\r\n" + chunk
            )
            await all_open.wait()
            for _ in range(EVENTS - 1):
                await asyncio.sleep(0.2)
                writer.write(chunk)
            writer.write(b"0\r\n\r\n")
        writer.close()

    await (await asyncio.start_server(stream, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_streams(*map(int, sys.argv[1:])))
