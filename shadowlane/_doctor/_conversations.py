"""By which key conversations are being counted."""

import contextlib

from shadow_core.errors import ShadowlaneError
from shadowlane._doctor._results import Results
from shadowlane.config import Config, Store
from shadowlane.verdict.live import conversations_of, current_pair


async def check_conversations(config: Config, out: Results) -> None:
    with contextlib.suppress(ShadowlaneError):  # the check of Redis has said so
        async with Store(config) as store:
            pair = current_pair(config, await store.status.read())
            evidence = await store.evidence.read(pair.id) if pair else None
        if evidence and (found := conversations_of(evidence)):
            out.note("conversations", found)
