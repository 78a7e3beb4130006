"""Has the judge name themes for the pair being shadowed, once its answers have changed."""

from shadow_core.run import Turn
from shadow_store.stored import StoredComparison
from shadowlane.config import Store
from shadowlane.judge._asking import Asker
from shadowlane.judge._questions import Question, read_reply
from shadowlane.judge.store import Judgement
from shadowlane.judge.themes import MOST_PAIRS, NamedThemes, pair_of
from shadowlane.verdict.live import assess


async def name_themes(store: Store) -> None:
    config = store.config.judge
    if config is None or config.primary_only or not config.compare:
        return
    assessment = await assess(store)
    if not (pair_id := assessment.pair_id) or not assessment.verdict.themes:
        return
    kept = await store.answers.naming(pair_id)
    named = NamedThemes.from_json(kept) if kept else NamedThemes()
    if named.is_done:
        return
    blobs = await store.comparisons.get(await store.comparisons.latest(pair_id, MOST_PAIRS))
    pairs = (pair_of(s.comparison, s.conversation) for s in map(StoredComparison.from_json, blobs))
    asker, outcome = Asker(store.link, config), Judgement()

    async def ask(questions: list[Question]) -> list[Turn] | None:
        return await asker.ask(pair_id, questions, outcome, lambda text: bool(read_reply(text)))

    try:
        await named.advance(filter(None, pairs), ask)
    finally:
        await asker.close()
        await store.answers.set_named(pair_id, named.themes(), named.to_json())
        await asker.judgements.add_totals(outcome)
