import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import AsyncMock

import httpx2
import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import (
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthMetadata,
    OAuthToken,
)

import dryrun
from dryrun.safety.tripwire import permitted
from harness.processes import ROOT, clean_environment

pytestmark = pytest.mark.slow


def test_a_shadow_refreshes_a_token_only_at_an_allowed_endpoint():
    """In a process of its own, since a library is patched once, for the mode at that time."""
    command = [sys.executable, "-m", "tests.dryrun.runtime.test_mcp_oauth"]
    env = clean_environment() | {"SHADOWLANE_MODE": "shadow"}
    ended = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "/token /mcp\n"), ended.stderr


async def refresh_without_and_with_the_entry():
    reached = []

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            reached.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": "new"}).encode())

    server = HTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    storage, uris = AsyncMock(), {"redirect_uris": [f"{url}/back"]}
    storage.get_tokens.return_value = OAuthToken(access_token="", refresh_token="production's")
    storage.get_client_info.return_value = OAuthClientInformationFull(client_id="agent", **uris)

    async def send():
        provider = OAuthClientProvider(f"{url}/mcp", OAuthClientMetadata(**uris), storage)
        provider.context.oauth_metadata = OAuthMetadata(
            issuer=url, authorization_endpoint=f"{url}/authorize", token_endpoint=f"{url}/token"
        )
        async with httpx2.AsyncClient(auth=provider) as client:
            with permitted():  # as the transport's messages are
                await client.post(f"{url}/mcp", json={})

    dryrun.instrument()
    with pytest.raises(dryrun.SideEffectBlocked, match=f"allow=..{url}/token"):
        await send()
    assert reached == []
    dryrun.instrument(allow=[f"{url}/token"])
    await send()
    print(*reached)
    server.shutdown()
    server.server_close()


if __name__ == "__main__":
    asyncio.run(refresh_without_and_with_the_entry())
