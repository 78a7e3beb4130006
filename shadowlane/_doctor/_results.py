from dataclasses import dataclass, field


@dataclass
class Results:
    lines: list[tuple[str, str, str]] = field(default_factory=list)  # level, subject, text
    tools: list[tuple[str, str, str]] = field(default_factory=list)  # name, kind, where from

    def ok(self, subject: str, text: str) -> None:
        self.lines.append(("ok", subject, text))

    def note(self, subject: str, text: str) -> None:
        self.lines.append(("note", subject, text))

    def problem(self, subject: str, text: str) -> None:
        self.lines.append(("problem", subject, text))

    @property
    def problems(self) -> int:
        return sum(level == "problem" for level, _, _ in self.lines)
