import json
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

pytestmark = pytest.mark.slow


async def test_a_shadow_refreshes_a_token_only_at_an_allowed_endpoint(lane):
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

    lane.become("shadow")
    dryrun.instrument()
    with pytest.raises(dryrun.SideEffectBlocked, match=f"allow=..{url}/token"):
        await send()
    assert reached == []
    dryrun.instrument(allow=[f"{url}/token"])
    await send()
    assert reached == ["/token", "/mcp"]
    server.shutdown()
    server.server_close()
