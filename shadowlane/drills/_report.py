"""The results of drills, for a terminal."""

from shadowlane.cli.printing import say, show_fault_findings
from shadowlane.drills.store import DrillReport

_MAX_EXAMPLES = 5


def show_drills(report: DrillReport) -> None:
    sides = [*report.drills]
    say("Drills in which a fault fired: " + ", ".join(f"{s} {report.drills[s]}" for s in sides))
    rows = [[row.title, *(getattr(row, side) for side in sides)] for row in report.findings]
    show_fault_findings(sides, rows)
    for example in report.examples[:_MAX_EXAMPLES]:
        say()
        say(f"{example.side}, on {example.comparison}: {'; '.join(example.findings)}", "bold")
        say("  " + ", ".join(example.calls))
        if example.example:
            say(f"  shadowlane show {example.example}", "dim")
