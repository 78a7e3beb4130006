import getpass
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx

from diffing import Finding, FindingTotal, Suggestion, Verdict
from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_core.tokens import token
from shadow_store.config import HubConfig
from shadowlane._listen import local_url
from shadowlane.cli.options import DEFAULT_CONFIG
from shadowlane.verdict.causes import Explanation, WhatChanged
from shadowlane.verdict.reports import Report


class HubUnreachable(ShadowlaneError):
    pass


class NotFound(ShadowlaneError):
    pass


class HubClient:
    """The hub's API, with every failure as a ShadowlaneError that says what to do."""

    def __init__(self, url: str | None = None, config: Path | None = None) -> None:
        """Without a `url`, it is the hub of `config`, or else of ./shadowlane.yaml."""
        self.url = (url or _url_in(config or DEFAULT_CONFIG)).rstrip("/")
        if "://" not in self.url:
            self.url = f"http://{self.url}"
        headers = {"authorization": f"Bearer {secret}"} if (secret := token()) else {}
        # A proxy named in the environment has no way to this machine's loopback.
        local = self.url.startswith(("http://127.", "http://localhost", "http://[::1]"))
        self._client = httpx.Client(headers=headers, timeout=30, trust_env=not local)

    def get(self, path: str, **query: Any) -> Json:
        given = {key: value for key, value in query.items() if value is not None}
        return self._send("GET", path, params=given)

    def post(self, path: str, **body: Json) -> Json:
        return self._send("POST", path, json=body)

    def delete(self, path: str) -> Json:
        return self._send("DELETE", path)

    def text(self, path: str, **query: Any) -> str:
        given = {key: value for key, value in query.items() if value is not None}
        return str(self._send("GET", path, as_text=True, params=given))

    def report(self, candidate: str | None = None) -> Report:
        verdict = self.get("/v1/verdict", candidate=candidate)
        report = Report(Verdict.from_dict(verdict), json_only={"pair": verdict.get("pair")})
        if verdict.get("pair"):
            found = self.get("/v1/findings", pair=verdict["pair"])
            for each in found["findings"]:
                counts = each["candidate"], each["control"], each["examples"]
                report.findings.append(FindingTotal(Finding.from_dict(each), *counts))
                if each.get("accepted"):
                    report.accepted[each["key"]] = each["accepted"]
            report.suggestions.extend(map(Suggestion.from_dict, found["suggestions"]))
            found = self.get("/v1/changes", pair=verdict["pair"])
            report.explanations.extend(map(Explanation.from_dict, found["explanations"]))
            report = replace(report, changed=WhatChanged.from_dict(found))
        return report

    def _send(self, method: str, path: str, as_text: bool = False, **options: Any) -> Json:
        try:
            response = self._client.request(method, self.url + path, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise HubUnreachable(
                f"cannot reach the hub at {self.url}: {error}; "
                "start it with `shadowlane up`, or name it with --hub"
            ) from None
        if response.status_code == 401:
            raise ShadowlaneError(f"the hub at {self.url} needs its token: set SHADOWLANE_TOKEN")
        if response.status_code == 204:
            return None
        if as_text and response.is_success:
            return response.text
        kind: type[ShadowlaneError] = (
            HubUnreachable if response.is_server_error else ShadowlaneError
        )
        if response.status_code == 404:
            kind = NotFound
        try:
            body = response.json()
        except ValueError:
            raise kind(
                f"{self.url} answered {response.status_code} without JSON: is that the hub?"
            ) from None
        if not response.is_success:
            detail = body.get("detail", body) if isinstance(body, dict) else body
            raise kind(f"the hub at {self.url} answered {response.status_code}: {detail}")
        return body


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


class _WithHub(Policy):
    hub: HubConfig = HubConfig()


def _url_in(config: Path) -> str:
    hub = load_part(config, _WithHub).hub if config.exists() else HubConfig()
    return local_url(hub.listen)
