"""The sums on reused turns and trials, and what a verdict says of them."""

from collections import Counter
from collections.abc import Iterator, Mapping

TALLY = "tally#"  # before the name of a plain sum

# What tends to differ each time that a prompt is made, from the narrowest to the broadest.
VOLATILE = {
    "timestamp": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?",
    "UUID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "time": r"\b\d\d?:\d\d(:\d\d(\.\d+)?)?",
    "date": r"\d{4}-\d\d-\d\d",
    "Unix time": r"\b1\d{9}(\d{3}|\d{6}|\d{9})?(\.\d+)?\b",
    "hexadecimal id": r"(?<![0-9a-f])[0-9a-f]{8,}\b",
}
_PLACES = {
    "system": "system prompt differs",
    "tools": "tool definitions differ",
    "messages": "messages differ",
    "parameters": "parameters differ",
    "endpoint": "model endpoint differs",
    "headers": "headers differ",
    "model": "model differs",
}
_NOTED_UNMATCHED_SHARE = 0.1  # of the requests, before unmatched ones are worth a note


class ReuseTally:
    """The sums on reuse and trials that the counts hold. Static methods make one replay's."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._sums: dict[str, Counter[str]] = {}
        for key, amount in counts.items():
            if key.startswith(TALLY):
                name, about, _ = key.removeprefix(TALLY).split("|", 2)
                self._sums.setdefault(name, Counter())[about] += amount
        self.turns, self.reused = self.total("turns"), self.total("reused")

    @staticmethod
    def of_turns(turns: int, reused: int) -> Counter[str]:
        return Counter({"replays|": 1, "turns|": turns, "reused|": reused})

    @staticmethod
    def of_other_route() -> Counter[str]:
        return Counter(["other_route|"])

    @staticmethod
    def of_unmatched(why: str) -> Counter[str]:
        return Counter([f"unmatched|{why}"])

    @staticmethod
    def of_own_turns() -> Counter[str]:
        return Counter(["own_turns|"])

    @staticmethod
    def of_trials(trials: int) -> Counter[str]:
        return Counter([f"trials|{trials}"])

    @property
    def trials(self) -> int:
        usual = self._commonest("trials") or ""
        return int(usual) if usual.isdecimal() else 1

    def total(self, name: str) -> int:
        return self._sums.get(name, Counter()).total()

    def _commonest(self, name: str) -> str | None:
        return next((about for about, _ in self._sums.get(name, Counter()).most_common(1)), None)

    def notes(self) -> Iterator[str]:
        if self.reused:
            yield f"{self.reused:,} of the candidate's {self.turns:,} turns reused the primary's"
        if self.total("other_route"):
            yield (
                "turns are not reused where the candidate may reach another model than the "
                "control: its key, headers or proxy differ, or the address is a private one and "
                "they run on different hosts"
            )
        if self.total("own_turns"):
            yield (
                "reuse is off: the candidate sends a changed request that goes on from a response "
                "stored at the provider, which a reused one is not"
            )
        unmatched, replays = self.total("unmatched"), self.total("replays")
        if unmatched and unmatched >= _NOTED_UNMATCHED_SHARE * replays:
            yield self._unmatched_note(f"in {unmatched:,} of {replays:,} replays")

    def _unmatched_note(self, how_often: str) -> str:
        kinds = [why.partition(":") for why, _ in self._sums["unmatched"].most_common()]
        found = {name for _, _, names in kinds for name in names.split("+")}
        names = [name for name in VOLATILE if name in found]
        place = _PLACES.get(kinds[0][0], "request differs")
        note = f"reuse stops {how_often}, since even the control's {place} from the primary's"
        if kinds[0][0] == "headers":
            return f"{note} ({kinds[0][2]})"
        if not names:
            return f"{note}; if that is harmless, give its pattern under worker.reuse_ignore"
        rule = ", ".join(f"'{VOLATILE[name]}'" for name in names)
        return (
            f"{note} by a {' and a '.join(names)}; "
            f"if the model's answer does not turn on it, set worker.reuse_ignore: [{rule}]"
        )
