"""Compares runs, and decides on the comparisons. Pure: no I/O and no clock.

The names here are internal: they are for Shadowlane's other packages.
"""

from diffing.answers._departures import (
    ANSWERS as ANSWERS,
    SAYS as SAYS,
    ComparedAnswers as ComparedAnswers,
    word_key as word_key,
)
from diffing.answers._signals import (
    AnswerSignals as AnswerSignals,
    Fact as Fact,
    Given as Given,
    facts_of as facts_of,
    signals_of as signals_of,
)
from diffing.answers._tally import AnswerTally as AnswerTally, Seen as Seen
from diffing.answers._themes import NAMED_THEME as NAMED_THEME, Theme as Theme
from diffing.answers._told import continuations_differ as continuations_differ, told as told
from diffing.comparing._calls import (
    DiffedCall as DiffedCall,
    RunTooLargeError as RunTooLargeError,
    diffed_calls as diffed_calls,
    tools_of as tools_of,
)
from diffing.comparing._changed_code import (
    changed_reads as changed_reads,
    changed_tools as changed_tools,
    code_of as code_of,
    is_real_read as is_real_read,
    primary_code as primary_code,
    reads_have_moved as reads_have_moved,
)
from diffing.comparing._check_list import (
    critical_tools as critical_tools,
    is_about_effects as is_about_effects,
    is_major as is_major,
    is_minor as is_minor,
)
from diffing.comparing._comparison import (
    RUNAWAY as RUNAWAY,
    Comparison as Comparison,
    Diff as Diff,
    Step as Step,
    compare as compare,
)
from diffing.comparing._conduct import run_findings as run_findings
from diffing.comparing._findings import (
    UNBOUNDED as UNBOUNDED,
    Finding as Finding,
    FindingTotal as FindingTotal,
    field_path as field_path,
    label as label,
)
from diffing.comparing._free_text import currencies_in as currencies_in
from diffing.comparing._rules import broken_rules as broken_rules
from diffing.comparing._values import (
    as_number as as_number,
    is_generated as is_generated,
    is_prose as is_prose,
    names_an_id as names_an_id,
    values_in as values_in,
)
from diffing.gate._accepts import (
    Scope as Scope,
    read_accepts as read_accepts,
    sizes_of as sizes_of,
    with_bounds as with_bounds,
)
from diffing.gate._answers import note_answers as note_answers, theme_line as theme_line
from diffing.gate._capture_evidence import (
    CaptureEvidence as CaptureEvidence,
    EvidenceTally as EvidenceTally,
    evidence_of as evidence_of,
)
from diffing.gate._checks import ALPHA as ALPHA
from diffing.gate._counts import (
    COUNTS_FORMAT as COUNTS_FORMAT,
    WHOLE as WHOLE,
    WRITTEN as WRITTEN,
    RequestCounts as RequestCounts,
    can_be_labelled as can_be_labelled,
    tally as tally,
)
from diffing.gate._decide import decide as decide
from diffing.gate._opinions import (
    SCORES as SCORES,
    DrawnPair as DrawnPair,
    Judged as Judged,
    JudgeOpinion as JudgeOpinion,
    Opinions as Opinions,
    Preference as Preference,
)
from diffing.gate._ranking import Suggestion as Suggestion, rank as rank, suggestions as suggestions
from diffing.gate._ratios import HIGHER as HIGHER, as_if_live as as_if_live
from diffing.gate._reuse import (
    VOLATILE as VOLATILE,
    ReuseTally as ReuseTally,
)
from diffing.gate._review import UNEXERCISED as UNEXERCISED
from diffing.gate._verdict import (
    SKIPPED as SKIPPED,
    Check as Check,
    ReviewItem as ReviewItem,
    TrafficStatus as TrafficStatus,
    Verdict as Verdict,
    percent as percent,
)
from diffing.stats._betting import FAIL_BETS as FAIL_BETS, PASS_BETS as PASS_BETS, Below as Below
