"""Why a search may not have found a request that was really made."""

from shadow_core.traffic import conversation_digest
from shadow_store.skips import explain_skip
from shadow_store.stored import redactor_of
from shadowlane.config import Store
from shadowlane.pacing.store import Paces

_MOST_REASONS = 3
_MOST_KEYS = 10


async def notes_on(store: Store, query: str, kept: int, is_empty: bool) -> list[str]:
    """Sentences, of which each is true of this search. `kept` counts the stored comparisons."""
    words = [word.strip('"') for word in query.split()]
    keys = list(dict.fromkeys([query.strip('"'), *words]))[:_MOST_KEYS] if query else []
    names = {name: key for key in keys for name in (conversation_digest(key), key)}
    pair_ids = [each.pair.id for each in await store.evidence.pairs()]
    paced = dict.fromkeys(names[name] for name in await Paces(store.link).left_out(pair_ids, names))
    notes = [
        f"The conversation {key} was paced: the verdict did not need it, so those requests were "
        "not compared, and no search finds them. Set `mirror.sample: 1` to compare every request."
        for key in paced
    ]
    if paced or not is_empty:
        return notes
    if redactor_of(store.config).without_cut().text(query) != query:
        notes.append("Part of this text is redacted before anything is kept, so leave it out.")
    ledger = await store.backlog.ledger()
    skipped = sorted(ledger.skipped.items(), key=lambda each: (each[0] != "paced", -each[1]))
    for reason, count in skipped[:_MOST_REASONS]:
        if reason == "canary":
            notes.append(f"{_were(count)} served by a canary, and only the latest are kept.")
            continue
        how = "paced" if reason == "paced" else f"skipped as `{reason}`"
        notes.append(f"{_were(count)} {how}, and so cannot be found: {explain_skip(reason)}.")
    if others := sum(count for _, count in skipped[_MOST_REASONS:]):
        notes.append(f"{_were(others)} skipped for other reasons.")
    if ledger.pending:
        notes.append(f"{_were(ledger.pending)} not compared yet.")
    if kept < ledger.compared:
        notes.append(f"{kept:,} of {ledger.compared:,} comparisons are still kept.")
    return notes


def _were(count: int) -> str:
    return "1 request was" if count == 1 else f"{count:,} requests were"
