"""Compare runs, and decide on the comparisons. Pure: no I/O and no clock."""

from diffing._calls import TooLargeError
from diffing._comparison import Comparison, Diff, Step, compare
from diffing._conduct import run_findings
from diffing._counts import Count, Observation, observe, tally, tally_judged
from diffing._findings import Finding, FindingTotal
from diffing._gate import decide
from diffing._ranking import Suggestion, rank, suggestions
from diffing._rules import broken_rules
from diffing._verdict import Check, Circumstances, Verdict

__all__ = [
    "Check",
    "Circumstances",
    "Comparison",
    "Count",
    "Diff",
    "Finding",
    "FindingTotal",
    "Observation",
    "Step",
    "Suggestion",
    "TooLargeError",
    "Verdict",
    "broken_rules",
    "compare",
    "decide",
    "observe",
    "rank",
    "run_findings",
    "suggestions",
    "tally",
    "tally_judged",
]
