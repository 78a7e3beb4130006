"""What a backtest that is run again takes from the one that was stopped."""

import contextlib

from diffing import evidence_of
from dryrun.testing import ScriptedModel
from shadow_core.run import Run, Turn
from shadow_store.status import Pair
from shadow_store.stored import StoredComparison, StoredRequest
from shadowlane.backtest.kept import KeptReplays, KeptReplies
from shadowlane.config import Config
from shadowlane.judge.offline import OfflineJudge
from shadowlane.review.labels.offline import Sitting
from tests.shadowlane.judge.judges import fair


async def test_the_judge_is_paid_once_for_a_pair_until_the_backtest_ends(tmp_path):
    async def asked_so_far(answer):
        runs = (Run("r", turns=[Turn()], answer=each) for each in ("right", answer))
        evidence, pair = evidence_of(*runs, None, config, "chat"), Pair("v1", "v2", "", "", 0)
        stored = StoredComparison("r", 1, pair, StoredRequest("GET", "/"), evidence.comparison)
        judge, sitting = OfflineJudge(config.judge), Sitting(config)
        judge.kept = KeptReplies(replays, b"backtest", config.judge.digest)
        judge.join(sitting)
        sitting.offer(evidence, lambda: stored)
        await judge.compare(sitting, None)
        await judge.close()
        assert +sitting.said == {"worse": 1}
        return len(model.prompts)

    with ScriptedModel(default=fair) as model:
        agent, judge = {"url": "http://unused"}, {"url": f"{model.url}/v1", "model": "scripted"}
        config = Config(
            name="a", primary=agent, candidate=agent, judge=judge, data_dir=str(tmp_path)
        )
        with contextlib.closing(KeptReplays(config)) as replays:
            assert [await asked_so_far(each) for each in ("wrong", "wrong", "wrong!")] == [2, 2, 4]
            replays.end(b"backtest")
            assert await asked_so_far("wrong") == 6
