"""Uncovered tools in loops written by hand, with real decorators and a scripted model."""

import json

import httpx
import pytest

import dryrun
from dryrun.runtime._recorder import current
from dryrun.testing import Reply, ScriptedModel
from tests.dryrun.runtime.test_coverage import a_new_process

__all__ = ["a_new_process"]

A, B = {"order": "A-1"}, {"order": "B-2"}
ORDERS = {"A-1": {"status": "delivered", "total": 30}, "B-2": {"status": "lost", "total": 75}}


@pytest.fixture(scope="module")
def served():
    with ScriptedModel() as model, httpx.Client(base_url=model.url) as client:
        yield model, client


class Agent:
    """One conversation. Each `request` is a run of the primary."""

    def __init__(self, lane, served, api, stream):
        self.lane, (self.model, self.client), self.api, self.stream = lane, served, api, stream
        self.prompt, self.history, self.tools = "You help.", [], {}

    def request(self, script, **tools):
        def handle():
            dryrun.instrument()
            self.say("Help me")
            script()

        self.tools |= tools
        return self.lane.primary(handle).uncovered

    def loop(self, *turns, **tools):
        def script():
            for calls in turns:
                asked = self.ask(*calls)
                self.tell(*((each, self.tools[each.tool](**each.arguments)) for each in asked))
            self.ask()

        return self.request(script, **tools)

    def say(self, text):
        content = {"parts": [{"text": text}]} if self.api == "gemini" else {"content": text}
        self.history.append({"role": "user"} | content)

    def ask(self, *calls):
        self.model.then(Reply("" if calls else "Done", calls=calls))
        path, body = self._body([{"name": name} for name in self.tools])
        if self.stream and self.api != "gemini":
            body["stream"] = True
        self.client.post(path, json={"model": "m"} | body).raise_for_status()
        asked = current().run.turns[-1].asked
        self.history += map(self._as_message, asked)
        return asked

    def _as_message(self, asked):
        function = {"name": asked.tool, "arguments": json.dumps(asked.arguments)}
        if self.api == "chat":
            return {"role": "assistant", "tool_calls": [{"id": asked.id, "function": function}]}
        if self.api == "responses":
            return {"type": "function_call", "call_id": asked.id} | function
        if self.api == "anthropic":
            block = {"type": "tool_use", "id": asked.id, "name": asked.tool}
            return {"role": "assistant", "content": [block | {"input": asked.arguments}]}
        call = {"name": asked.tool, "args": asked.arguments}
        return {"role": "model", "parts": [{"functionCall": call}]}

    def _body(self, tools):
        if self.api == "chat":
            messages = [{"role": "system", "content": self.prompt}, *self.history]
            tools = [{"type": "function", "function": each} for each in tools]
            return "/v1/chat/completions", {"messages": messages, "tools": tools}
        if self.api == "responses":
            tools = [{"type": "function"} | each for each in tools]
            body = {"instructions": self.prompt, "input": self.history, "tools": tools}
            return "/v1/responses", body
        if self.api == "anthropic":
            body = {"system": self.prompt, "messages": self.history, "tools": tools}
            return "/v1/messages", body | {"max_tokens": 99}
        method = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
        return f"/v1beta/models/m:{method}", {
            "systemInstruction": {"parts": [{"text": self.prompt}]},
            "contents": self.history,
            "tools": [{"functionDeclarations": tools}],
        }

    def tell(self, *results):
        for asked, result in results:
            text = result if isinstance(result, str) else json.dumps(result)
            if self.api == "chat":
                message = {"role": "tool", "tool_call_id": asked.id, "content": text}
            elif self.api == "responses":
                message = {"type": "function_call_output", "call_id": asked.id, "output": text}
            elif self.api == "anthropic":
                block = {"type": "tool_result", "tool_use_id": asked.id, "content": text}
                message = {"role": "user", "content": [block]}
            else:
                part = {"functionResponse": {"name": asked.tool, "response": {"result": result}}}
                message = {"role": "user", "parts": [part]}
            self.history.append(message)


@pytest.fixture(params=["chat", "responses streamed", "anthropic streamed", "gemini"])
def agent(request, lane, served):
    api, _, stream = request.param.partition(" ")
    return Agent(lane, served, api, bool(stream))


def read(name):
    return dryrun.read(name=name)(lambda order: ORDERS[order])


def write(name, result="ok"):
    return dryrun.write(name=name)(lambda order, amount=None: result)


def by_hand(result="Paid back"):
    return lambda **arguments: result


# Tools that must be caught.


@pytest.mark.parametrize("name", ["refund", "pay_back"])
def test_the_undeclared_one_of_two_parallel_tools_is_named(agent, name):
    tools = {"cancel": by_hand("It is off"), "refund": write(name, {"receipt": "re_123456"})}
    assert agent.loop([("cancel", A), ("refund", A)], **tools) == ["cancel"]


def test_a_write_that_is_covered_on_one_path_only(agent):
    covered = write("refund")
    assert agent.loop([("refund", A)], refund=covered) == []
    assert agent.loop([("refund", B)], refund=by_hand("ok")) == ["refund"]


def test_a_write_that_is_covered_for_one_of_two_parallel_calls(agent):
    covered = write("refund")

    def refund(order):
        return covered(order) if order == "B-2" else "ok"

    assert agent.loop([("refund", A), ("refund", B)], refund=refund) == ["refund"]


@pytest.mark.parametrize("result", ["Order cancelled", {"ok": True, "error": None}])
def test_a_success_is_not_taken_for_a_refusal(agent, result):
    write("cancel_order")
    assert agent.loop([("cancel_order", A)], cancel_order=by_hand(result)) == ["cancel_order"]


@pytest.mark.parametrize("name", ["get_order", "load"])
def test_a_write_by_hand_that_returns_a_declared_read(agent, name):
    get_order = read(name)
    tools = {"get_order": get_order, "cancel_order": lambda order: get_order(order)}
    assert agent.loop([("cancel_order", A)], **tools) == ["cancel_order"]


def test_a_dispatcher_with_one_undeclared_action(agent):
    actions = {"get_order": read("get_order"), "exchange": lambda order: "ok"}
    tools = {"orders": lambda action, order: actions[action](order)}
    assert agent.loop([("orders", A | {"action": "get_order"})], **tools) == []
    assert agent.loop([("orders", A | {"action": "exchange"})]) == ["orders"]


def test_an_argument_named_method_does_not_make_a_write_a_read(agent):
    load = read("load")
    calls = [("refund", A | {"method": "card"})]
    assert agent.loop(calls, refund=lambda order, method: load(order)) == ["refund"]


def test_a_write_by_hand_after_a_read_that_finds_nothing(agent):
    earlier = dryrun.read(name="find_earlier")(lambda order: None)
    assert agent.loop([("refund", A)], refund=lambda order: earlier(order) or "Paid") == ["refund"]


@pytest.mark.parametrize(
    ("helper", "arguments"),
    [("audit", A), ("log_action", A), ("send_receipt", A | {"amount": 30}), ("send_mail", A)],
)
def test_a_write_by_hand_that_calls_a_declared_write(agent, helper, arguments):
    declared = write(helper)

    def refund(order, amount=None):
        declared(order)
        return "ok"

    assert agent.loop([("refund", arguments)], refund=refund, send_mail=None) == ["refund"]


def test_a_result_that_goes_back_only_in_the_next_request(agent):
    def script():
        (asked,) = agent.ask(("refund", A))
        agent.tell((asked, "ok"))

    assert agent.request(script, refund=None) == []
    assert agent.loop() == ["refund"]


@pytest.mark.parametrize("said", [["Observation: paid"], ["refund gave: paid", "Be brief."]])
def test_a_result_that_goes_back_as_the_users_words(agent, said):
    def script():
        agent.ask(("refund", A))
        for text in said:
            agent.say(text)
        agent.prompt = "You help. It is now a minute later."
        agent.ask()

    assert agent.request(script, refund=None) == ["refund"]


# Honest agents.


def test_renamed_functions_called_in_parallel(agent):
    turns = [("get_order", A), ("get_order", B)], [("refund", A), ("refund", B)]
    assert agent.loop(*turns, get_order=read("load"), refund=write("pay_back", None)) == []


@pytest.mark.parametrize("name", ["notify_team", "log_complaint"])
@pytest.mark.parametrize("result", [None, {"ticket": "T-123456"}])
def test_a_renamed_write_with_a_helpers_name(agent, name, result):
    assert agent.loop([("escalate", A)], escalate=write(name, result)) == []


def test_a_renamed_write_that_converts_an_argument(agent):
    declared = write("issue_refund", None)

    def refund(order, amount):
        return declared(order, amount * 100) or "Paid"

    assert agent.loop([("refund", A | {"amount": 30})], refund=refund) == []


def test_a_renamed_read_with_a_verb_in_its_name(agent):
    assert agent.loop([("refund_status", A)], refund_status=read("load")) == []


def test_dispatchers(agent):
    actions = {"get_order": read("get_order"), "refund": write("refund", None)}

    def submit(action, order):
        return actions[action](order) or "Done"

    turns = ([("submit", A | {"action": action})] for action in actions)
    assert agent.loop(*turns, submit=submit) == []
    run_tool = dryrun.write(name="run_tool")(lambda name, arguments: "ok")
    assert agent.loop([("cancel", A)], cancel=lambda **given: run_tool("cancel", given)) == []


def test_old_results_and_examples_in_the_history(agent):
    assert agent.loop([("refund", A)], refund=by_hand()) == ["refund"]
    assert agent.loop([("get_order", A)], get_order=read("load")) == []


@pytest.mark.parametrize(
    "refusal",
    [
        "Error: the amount must be positive",
        "Refunds over $50 need a manager.",
        "Please confirm with the customer first.",
        "I can't do that for a lost order.",
        {"ok": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["refund", "issue_refund"])
def test_a_call_that_the_agent_refuses(agent, name, refusal):
    write(name)
    assert agent.loop([("refund", B)], refund=by_hand(refusal)) == []


def test_a_made_up_name(agent):
    def script():
        (asked,) = agent.ask(("refnd", A))
        agent.tell((asked, "There is no tool called refnd."))
        agent.ask()

    assert agent.request(script, refund=write("refund")) == []


@pytest.mark.parametrize(
    ("tool", "declare", "name"),
    [("get_order", read, "load"), ("refund", write, "refund"), ("refund", write, "pay_back")],
)
def test_a_cached_result(agent, tool, declare, name):
    declared, cache = declare(name), {}

    def cached(order):
        return cache.get(order) or cache.setdefault(order, declared(order))

    assert agent.loop([(tool, A)], [(tool, A)], **{tool: cached}) == []
    assert agent.loop([(tool, A)]) == []


@pytest.mark.parametrize("name", ["respond", "OrderSummary", "submit_answer", "ask_user"])
def test_an_output_tool_that_is_retried_and_then_acknowledged(agent, name):
    def script():
        agent.ask((name, {"text": "Hello"}))
        agent.say("Please respond in fewer words.")
        (asked,) = agent.ask((name, {"text": "Hi"}))
        agent.tell((asked, "ok"))

    assert agent.request(script, **{name: None}) == []
    assert agent.loop() == []


@pytest.mark.parametrize("name", ["refund", "pay_back"])
def test_a_write_that_waits_for_approval_in_the_next_request(agent, name):
    refund, waiting = write(name), []
    assert agent.request(lambda: waiting.extend(agent.ask(("refund", A))), refund=refund) == []
    assert agent.request(lambda: (agent.tell((waiting[0], refund("A-1"))), agent.ask())) == []


@pytest.mark.parametrize("name", ["transfer_to_sales", "handoff", "switch_agent", "delegate_to_x"])
def test_a_handoff(agent, name):
    def hand_off(agent_name):
        agent.prompt = "You sell."
        return "Now with sales"

    assert agent.loop([(name, {"agent_name": "sales"})], **{name: hand_off}) == []
