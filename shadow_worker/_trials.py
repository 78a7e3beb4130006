"""One candidate's replays of a capture, each beside a control that reused the same turns."""

from collections import Counter
from dataclasses import dataclass, field, replace

from diffing import CaptureEvidence, Diff, ReuseTally, is_major
from shadow_core.replay import Envelope
from shadow_core.reuse import reach_same_models
from shadow_core.run import Run
from shadow_store.config import ServiceConfig
from shadow_worker._baseline import Baseline, is_unusable
from shadow_worker._comparing import live_evidence
from shadow_worker._going_on import GoingOn
from shadow_worker._lane import Lane
from shadow_worker.reuse import can_offer, offering, reused_turns, tally, with_waits
from shadow_worker.targets import Skip


@dataclass
class Weighed:
    """One candidate's run of a capture, set against the reference and the control."""

    envelope: Envelope  # it offers no turn for reuse
    reference: Run  # the primary's run, or the control's where it stands in for an earlier primary
    candidate: Run
    control: Run | None
    evidence: CaptureEvidence
    code: dict[str, str] = field(default_factory=dict)  # see `code_facts`


class Trials:
    def __init__(
        self,
        config: ServiceConfig,
        lane: Lane,
        baseline: Baseline,
        patience: float,
    ) -> None:
        self._config = config
        self._lane = lane
        self._baseline = baseline
        self._going_on = GoingOn(config, baseline)
        self._patience = patience
        self._sums: Counter[str] = Counter()

    async def weigh(self) -> Weighed:
        """Raises Skip or Refused."""
        worker, about = self._config.worker, self._lane.watch.last
        is_on = worker.reuse_turns and self._config.kind == "agent"
        is_on = is_on and (await self._baseline.reference()).requests is not None
        may_reuse = is_on and (not about or self._lane.reuse.may_offer(about.version, about.build))
        trials: list[Weighed] = []
        while len(trials) < self._config.worker.trials:
            candidate, control = await self._replay(len(trials), may_reuse)
            reference = await self._baseline.reference()
            if is_on:
                self._sums += tally(reference, candidate, control, worker.reuse_ignore)
            runs = reference, candidate, control
            weighed = self._weighed(*runs)
            compared, trial = weighed.evidence.comparison, len(trials)
            if went_on := await self._going_on.of(
                self._lane, runs, compared, self._patience, trial
            ):
                weighed = self._weighed(*went_on)
            trials.append(weighed)
            may_reuse = bool(reused_turns(candidate))
            if not _is_random(trials[0]):
                break
        return self._together(trials)

    async def _replay(self, trial: int, may_reuse: bool) -> tuple[Run, Run | None]:
        """A control that reused less would be noisier, and its noise would hide harm."""
        baseline, turns = self._baseline, None
        if may_reuse and can_offer(reference := await baseline.reference()):
            for _ in range(2):  # the second time with just what the control could reuse
                offer = offering(baseline.envelope, reference, self._config.worker, turns)
                candidate = with_waits(await self._run(offer, trial), reference)
                if self._needs_own_turns(candidate):
                    break
                wanted = reused_turns(candidate)
                control = await baseline.control(trial, wanted, candidate)
                if control and self._needs_own_turns(control, candidate):
                    break
                witness = control if control and not is_unusable(control) else reference
                if witness is reference or reused_turns(witness) == wanted:
                    if reach_same_models(candidate.requests, witness.requests):
                        return candidate, control
                    self._lane.reuse.pause(candidate, "it may reach another model")
                    self._sums += ReuseTally.of_other_route()
                    break
                if not (turns := reused_turns(witness)):
                    break
        baseline.begin(trial)
        candidate = await self._run(baseline.envelope, trial)
        return candidate, await baseline.control(trial, [], candidate)

    def _needs_own_turns(self, run: Run, candidate: Run | None = None) -> bool:
        """Turns reuse off for the build. Redoing only such captures would bias the sample."""
        if not (run.requests and run.requests.needs_own_turns):
            return False
        self._lane.reuse.turn_off(candidate or run, "it goes on from responses at the provider")
        self._sums += ReuseTally.of_own_turns()
        return True

    async def _run(self, envelope: Envelope, trial: int) -> Run:
        run = await self._baseline.run_on(self._lane, envelope, self._patience, trial)
        if run is None:
            raise Skip("too_old")
        return run

    def _weighed(self, reference: Run, candidate: Run, control: Run | None) -> Weighed:
        mirrored = self._baseline.capture.mirrored
        evidence = live_evidence(reference, candidate, control, self._config, mirrored)
        return Weighed(self._baseline.envelope, reference, candidate, control, evidence)

    def _together(self, trials: list[Weighed]) -> Weighed:
        """The gate counts every trial. People are shown each side's worst, so none goes unseen."""
        shown = max(trials, key=lambda each: _badness(each.evidence.comparison.candidate_diff))
        if len(trials) > 1:
            working = [each for each in trials if not each.evidence.comparison.control_erred]
            # The first stands if it erred, which keeps the control's share of errors true.
            among = working if working and working[0] is trials[0] else trials[:1]
            other = max(among, key=lambda each: _badness(each.evidence.comparison.control_diff))
            if other is not shown:
                reference = shown.reference if shown.reference.continued else other.reference
                shown = self._weighed(reference, shown.candidate, other.control)
        if (most := self._config.worker.trials) > 1:
            self._sums += ReuseTally.of_trials(most)
        evidence = shown.evidence.with_trials([t.evidence for t in trials], self._sums)
        return replace(shown, evidence=evidence)


def _is_random(first: Weighed) -> bool:
    """Whether another replay could go otherwise."""
    if first.evidence.request_counts.source == "no_agent":
        return False
    runs = filter(None, (first.candidate, first.control))
    return not reused_turns(first.candidate) or any(not t.reused for r in runs for t in r.turns)


def _badness(diff: Diff | None) -> tuple[int, int, int]:
    findings = diff.findings if diff else []
    major = [each for each in findings if is_major(each)]
    return sum(each.write for each in major), len(major), len(findings)
