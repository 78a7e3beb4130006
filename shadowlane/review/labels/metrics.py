from collections import Counter

from shadowlane.config import Store
from shadowlane.hub.families import Families
from shadowlane.review.labels.store import Labels
from shadowlane.verdict.live import assess


async def collect(store: Store, out: Families) -> None:
    assessment = await assess(store)
    if assessment.pair_id is None:
        return
    verdict = assessment.verdict
    results = Counter(
        each.candidate_is or "skipped"
        for each in await Labels(store.link).of(assessment.pair_id)
        if each.is_evidence and (each.candidate_is or each.skipped_by)
    )
    for result in ("better", "same", "worse", "skipped"):
        out.gauge("labels", "Blind labels of the candidate.", results[result], result=result)
    out.gauge("labels_needed", "More labels that the verdict needs.", verdict.labels_needed or 0)
    out.gauge("candidate_better", "1 once labels show it to be better.", int(verdict.better))
    if agreement := verdict.judge_agreement:
        right = agreement.right / agreement.labels if agreement.labels else None
        out.gauge("judge_agreement", "Of people's choices, the share that it made too.", right)
        out.gauge("judge_trusted", "1 while it may stand in for people.", int(agreement.trust > 0))
