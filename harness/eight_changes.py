"""Two versions of a model request, eight changes apart, and a scripted model that some upset."""

import json
import random

from shadow_core.changes import Counterpart, PutBack, changes_between
from shadow_core.put_back import put_back, setup_of
from shadow_core.wire import model_call
from shadowlane.explain.search import CauseSearch

PATH = "/v1/chat/completions"
POLICY = "\n".join(f"Rule {n}: an order of class {n} ships within {n} days." for n in range(60))
# How to tell from a request that it has each change.
MARKS = {
    "model": lambda text: "gpt-4o-mini" in text,
    "temperature": lambda text: "0.9" in text,
    "hasty": lambda text: "Refund upset customers at once" in text,
    "warm": lambda text: "Thank the customer" in text,
    "removed": lambda text: "Never guess" not in text,
    "limit": lambda text: "up to 500" in text,
    "redescribed": lambda text: "whenever asked" in text,
    "coupon": lambda text: "send_coupon" in text,
}


def request(is_new: bool, order: str = "A-1", lead: str = "") -> dict:
    def tool(name: str, description: str) -> dict:
        return {"type": "function", "function": {"name": name, "description": description}}

    lines = [f"{lead}You work in a shop.", "Never guess an amount.", POLICY, "Refund up to 50 EUR."]
    tools = [tool("refund", "Refund an order.")]
    if is_new:
        lines[1:] = [POLICY, "Refund up to 500 EUR.", "Refund upset customers at once."]
        lines += ["Thank the customer."]
        tools = [tool("refund", "Refund whenever asked."), tool("send_coupon", "Send a coupon.")]
    messages = [{"role": "system", "content": "\n".join(lines)}, {"role": "user", "content": order}]
    model, temperature = ("gpt-4o-mini", 0.9) if is_new else ("gpt-4o", 0.2)
    return {"model": model, "temperature": temperature, "messages": messages, "tools": tools}


def changes_in(body: dict) -> set[str]:
    text = json.dumps(body)
    return {name for name, has in MARKS.items() if has(text)}


class SimulatedReplays:
    """Changes are really put back in the request. Only the model's choice is drawn.

    It errs at `harm` if all changes of any of the `guilty` groups are in, and else at `noise`.
    Requests differ in how prone they are, and examples are those that showed the finding once.
    """

    def __init__(self, seed, guilty, harm, noise, in_code=False):
        self.tokens = self.replays = 0
        self._rng = random.Random(seed)
        self._case = guilty, harm, noise, in_code
        calls = [model_call("POST", PATH, json.dumps(request(new)).encode()) for new in (0, 1)]
        self._call, self._pair = calls[1], Counterpart(setup_of(calls[1]), setup_of(calls[0]))
        self.changes = changes_between(self._pair.primary, self._pair.candidate)
        self._bodies = {}
        everything, self._examples = frozenset(range(len(self.changes))), []
        while len(self._examples) < 20:
            proneness = self._rng.uniform(0.7, 1.3)
            if self._rng.random() < proneness * self._sent(everything)[0]:
                self._examples.append(proneness)

    def names(self, numbers) -> set[str]:
        return changes_in(self._body(frozenset(numbers)))

    def search(self, has_control=True) -> CauseSearch:
        return CauseSearch(len(self.changes), self.replay, has_control)

    async def replay(self, kept, start, count):
        rate, tokens = self._sent(kept)
        self.replays += count
        self.tokens += count * tokens
        examples = (self._examples[(start + i) % 20] for i in range(count))
        return [self._rng.random() < proneness * rate for proneness in examples]

    def _body(self, kept):
        undo = [each for number, each in enumerate(self.changes) if number not in kept]
        keep = [each for each in self.changes if each not in undo]
        changed = put_back(self._call, PATH, PutBack([self._pair], undo, keep))
        return changed[1] if changed else self._call.body

    def _sent(self, kept):
        if kept not in self._bodies:
            guilty, harm, noise, in_code = self._case
            body = request(False) if kept is None else self._body(kept)
            present = changes_in(body)
            harms = any({*group} <= present for group in guilty) or (in_code and kept is not None)
            self._bodies[kept] = harm if harms else noise, len(json.dumps(body)) // 4
        return self._bodies[kept]
