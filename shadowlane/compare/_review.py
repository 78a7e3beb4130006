"""The judge and blind review, on files of transcripts."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from diffing import CaptureEvidence, Opinions, Theme, Verdict
from shadow_core.run import Run
from shadow_store.status import Pair
from shadow_store.stored import Scrubber, StoredComparison, StoredRequest
from shadowlane.compare._config import CompareConfig
from shadowlane.judge.config import JudgeConfig
from shadowlane.review.labels.offline import LabelsFile, Sitting
from shadowlane.review.labels.records import JudgeReason
from shadowlane.transcripts import RunFile


@dataclass
class FileReview:
    primary: RunFile
    candidate: RunFile
    config: CompareConfig
    judge: JudgeConfig | None
    file: LabelsFile
    asks: bool  # for labels, in the terminal

    def __post_init__(self) -> None:
        self.themes: list[Theme] = []  # with those that the judge has named
        self._sitting = Sitting(self.config, self.file)
        self._redactor = self.config.redactor()

    def hear(
        self, evidence: Sequence[CaptureEvidence], decide: Callable[[Opinions], Verdict]
    ) -> Opinions:
        sitting = self._sitting
        for each in evidence:
            sitting.offer(each, partial(self._stored, each))

        def verdict() -> Verdict:
            return decide(sitting.opinions())

        if self.judge and self.judge.compares:
            asyncio.run(self._judge(self.judge, verdict))
        sitting.label(verdict, self.asks)
        return sitting.opinions()

    def reasons(self) -> dict[str, JudgeReason]:
        """The judge's, by the run's id."""
        return {each.stored().id: each.reason for each in self._sitting.entries() if each.reason}

    async def _judge(self, config: JudgeConfig, verdict: Callable[[], Verdict]) -> None:
        from shadowlane.judge.offline import OfflineJudge

        judge = OfflineJudge(config)
        judge.join(self._sitting)
        try:
            await judge.compare(self._sitting, verdict)
            await judge.name_themes(self._sitting, judged := verdict())
            self.themes = judged.themes
        finally:
            await judge.close()

    def _stored(self, evidence: CaptureEvidence) -> StoredComparison:
        comparison = evidence.comparison
        ours, theirs = (f.runs[comparison.id].user_messages for f in (self.primary, self.candidate))
        comparison = replace(
            comparison,
            primary=_with_the_user(comparison.primary, ours),
            candidate=_with_the_user(comparison.candidate, theirs),
        )
        asked = "\n\n".join(text for turn, text in ours if turn == 0)
        body = json.dumps({"message": self._redactor.text(asked)}, ensure_ascii=False)
        return StoredComparison(
            comparison.id,
            0,
            Pair(self.primary.version, self.candidate.version, "", "", 0),
            StoredRequest("POST", "/", body=body),
            Scrubber(self._redactor, 0).comparison(comparison),
            evidence.conversation,
        )


def _with_the_user(run: Run, said: Sequence[tuple[int, str]]) -> Run:
    """After the first reply each side's user may say other things, so those go with the answer."""
    lines = [(turn, 0, f"[user] {text}") for turn, text in said if turn]
    if not lines:
        return run
    lines += [(at, 1, turn.text) for at, turn in enumerate(run.turns) if turn.text]
    whole = "\n\n".join(text for _, _, text in sorted(lines, key=lambda line: line[:2]))
    return replace(run, answer=whole, told=None, turns=[])
