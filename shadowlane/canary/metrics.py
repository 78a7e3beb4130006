from typing import get_args

from shadowlane.canary._judging import alarming
from shadowlane.canary.records import Action, Progress, Rollout, RolloutStatus
from shadowlane.canary.status import canary_status
from shadowlane.canary.store import Canary
from shadowlane.config import Store
from shadowlane.hub.families import Families


async def collect(store: Store, out: Families) -> None:
    if store.config.canary is None:
        return
    totals = await Canary(store.link).action_totals()
    for action in get_args(Action):
        out.counter(
            "canary_transitions", "Rollout transitions.", totals.get(action, 0), action=action
        )
    status = await canary_status(store, transitions=0)
    if status.rollout:
        _rollout(status.rollout, out)
        out.gauge("canary_share_ratio", "Conversations on the live canary.", status.share)
        text = "1 while what runs is not what the status implies."
        out.gauge("canary_problem", text, bool(status.problem))
        if status.progress:
            _progress(status.progress, status.rollout.is_under_way, out)


def _rollout(rollout: Rollout, out: Families) -> None:
    stage = rollout.current
    about = {"version": rollout.version, "primary": rollout.primary, "stage": stage.name}
    out.gauge("canary_info", "The latest rollout's versions and stage.", 1, **about)
    for status in get_args(RolloutStatus):
        is_current = status == rollout.status
        out.gauge("canary_status", "1 for the latest rollout's status.", is_current, status=status)
    out.gauge("canary_stage", "The stage's place in the rollout, from 0.", rollout.stage)
    began = rollout.stage_started_at
    out.gauge("canary_stage_start_timestamp_seconds", "When the stage began.", began)
    out.gauge("canary_stage_min_traffic", "The traffic that the stage needs.", stage.min_traffic)


def _progress(progress: Progress, is_under_way: bool, out: Families) -> None:
    out.gauge("canary_last_step_timestamp_seconds", "When it was last judged.", progress.at)
    out.gauge("canary_stage_traffic", "The traffic that the stage has had.", progress.traffic)
    text = "Checks of writes or their arguments that are a fifth of the way to a rollback."
    suspect = {check.name for check in alarming(progress.checks)}
    out.gauge("canary_suspect_writes", text, len(suspect) * is_under_way)
    evidence: dict[str, float] = {}
    latest = {}
    for check in progress.checks:
        if check.state != "unknown":
            evidence[check.name] = max(evidence.get(check.name, 0), check.evidence)
            latest[check.name] = check
    for name, check in latest.items():
        for side, mean in (("primary", check.primary), ("canary", check.canary)):
            text = "A check's mean over conversations, in the latest stage that has one."
            out.gauge("canary_check_mean", text, mean, check=name, side=side)
        text = "How far a check has come towards a rollback, in any stage; 1 rolls back."
        out.gauge("canary_check_evidence_ratio", text, evidence[name], check=name)
