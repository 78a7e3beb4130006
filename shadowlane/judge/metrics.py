import math

from shadowlane.config import Store
from shadowlane.hub.families import Families
from shadowlane.judge.store import Judgements

_ENDS = (
    "judged",
    "no_answer",
    "queue_full",
    "budget_spent",
    "too_old",
    "corrupt",
    "newer_format",
)
_PREFERENCES = ("better", "same", "worse", "contradictory", "unknown")
_SCORES = range(1, 6)


async def collect(store: Store, out: Families) -> None:
    config = store.config.judge
    if config is None:
        return
    judgements = Judgements(store.link, config)
    state = await judgements.state()

    def total(*parts: object) -> float:
        return state.totals.get("|".join(map(str, parts)), 0)

    for end in _ENDS:
        about = "Samples for the judge, by how they ended."
        out.counter("judge_samples", about, total("samples", end), outcome=end)
    for end in ("ok", "unusable", "failed"):
        out.counter("judge_calls", "Questions put to the judge.", total("calls", end), outcome=end)
    for result in _PREFERENCES:
        about = "How the candidate's answer stood to the primary's, asked in both orders."
        count = total("preference", "candidate", result)
        out.counter("judge_preferences", about, count, side="candidate", result=result)
    for side in config.scored_sides:
        for name in config.criteria:
            counts = {float(score): total("score", side, name, score) for score in _SCORES}
            points = sum(score * count for score, count in counts.items())
            about, buckets = "The judge's scores, from 1 to 5.", counts | {math.inf: 0}
            out.histogram("judge_score", about, buckets, points, side=side, criterion=name)
    for quality in await judgements.quality():
        labels = {"side": quality.side, "criterion": quality.criterion}
        out.gauge("judge_recent_score", "The mean of the latest scores.", quality.mean, **labels)
        about = "1 while the recent score is under judge.low_score."
        out.gauge("judge_low_quality", about, int(quality.is_low), **labels)
    out.gauge("judge_waiting_samples", "Samples that wait for the judge.", state.waiting)
    out.counter("judge_cut_texts", "Texts cut to judge.max_text.", total("cuts"))
    out.counter("judge_tokens", "Tokens that the judge has used.", total("tokens"))
    left = max(0, config.tokens_per_day - state.tokens_today)
    out.gauge("judge_budget_left_tokens", "What is left of judge.tokens_per_day.", left)
    if "cost" in state.totals:
        out.counter("judge_cost_dollars", "What the judge's priced calls cost.", total("cost"))
