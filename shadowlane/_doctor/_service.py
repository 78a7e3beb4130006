"""Redis, and Shadowlane's own roles."""

import asyncio

import aiohttp

from shadow_core.errors import ShadowlaneError
from shadow_core.tokens import token
from shadow_core.traffic import without_credentials
from shadow_store import StoreError
from shadow_store.skips import against_coverage, explain_skip
from shadowlane._doctor._results import Results
from shadowlane._listen import hub_url, local_url
from shadowlane.config import Config, Store
from shadowlane.hub.app import require_token
from shadowlane.verdict.live import assess

_START = "start it with `shadowlane up`"
_OLDEST_REDIS = 7


async def check_service(config: Config, session: aiohttp.ClientSession, out: Results) -> None:
    await _redis(config, out)
    try:
        require_token(config)
    except ShadowlaneError as error:
        out.problem("hub", str(error))
    headers = {"authorization": f"Bearer {secret}"} if (secret := token()) else {}
    for role, url, path in (
        ("hub", hub_url(config), "/v1/verdict"),
        ("gateway", local_url(config.gateway.admin_listen), "/healthz"),
    ):
        try:
            timeout = aiohttp.ClientTimeout(total=5)
            sent = headers if role == "hub" else {}
            async with session.get(url + path, headers=sent, timeout=timeout) as response:
                status = response.status
        except (aiohttp.ClientError, TimeoutError):
            out.note(role, f"not running at {url}: {_START}")
            continue
        if status == 200:
            out.ok(role, url if role == "hub" else local_url(config.gateway.listen))
        elif status == 401:
            out.problem(role, f"{url} refused the token: set SHADOWLANE_TOKEN to the hub's")
        else:
            out.problem(role, f"{url}{path} answered {status}: is another program on that port?")


async def _redis(config: Config, out: Results) -> None:
    try:
        async with Store(config) as store:
            assessment, info = await assess(store), await _server_info(store)
    except ShadowlaneError as error:
        if config.redis_url is None:
            out.note("redis", f"the embedded Valkey is not running: {_START}")
        else:
            out.problem("redis", f"{error} Check redis_url, and that the server is up.")
        return
    _judge_server(info, without_credentials(store.link.url), out)
    await _job_queues(store, out)
    if workers := assessment.state.workers:
        out.ok("workers", f"{workers} running")
    else:
        out.note("workers", f"none is running: {_START}")
    for reason, count in against_coverage(assessment.evidence.skipped).items():
        out.note("requests", f"{count:,} skipped as {reason}: {explain_skip(reason)}")


async def _server_info(store: Store) -> dict[str, object]:
    """Empty if the server refuses INFO, which no role needs."""
    try:
        return await store.server_info()
    except StoreError:
        await store.backlog.ledger()  # raises if it is the server that has gone
        return {}


def _judge_server(info: dict[str, object], url: str, out: Results) -> None:
    version = str(info.get("valkey_version") or info.get("redis_version") or "")
    if not version:
        out.ok("redis", f"at {url}")
        out.note(
            "redis",
            f"it refuses INFO, so check yourself that it is version {_OLDEST_REDIS} or later, "
            "with `maxmemory-policy noeviction` and `appendonly yes`",
        )
        return
    mode = ", in cluster mode," if info.get("cluster_enabled") else ""
    out.ok("redis", f"version {version}{mode} at {url}")
    if int(version.partition(".")[0]) < _OLDEST_REDIS:
        out.problem("redis", f"it is too old: use Redis {_OLDEST_REDIS} or later, or Valkey")
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        out.problem("redis", "it may evict evidence: set `maxmemory-policy noeviction`")
    if not info.get("aof_enabled"):
        out.note("redis", "a restart loses recent evidence: set `appendonly yes`")


async def _job_queues(store: Store, out: Results) -> None:
    """Tries what every job needs: a transaction that writes to several of rq's keys."""
    from shadowlane.jobs.queues import queue

    def transact() -> None:
        steps = queue(store.config, "steps")
        with steps.connection.pipeline() as pipeline:
            pipeline.lrem(steps.key, 0, "doctor")
            pipeline.delete(steps.job_class.key_for("doctor"))
            pipeline.execute()

    try:
        await store.link.call(asyncio.to_thread(transact))
    except StoreError as error:
        out.problem("redis", f"no job can run: {error}")
