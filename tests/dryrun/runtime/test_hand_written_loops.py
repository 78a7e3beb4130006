"""Uncovered tools and proposals in loops written by hand, with a scripted model."""

import contextlib
import json

import httpx
import pytest

import dryrun
from diffing import compare
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._recorder import current
from dryrun.testing import Reply, ScriptedModel
from shadow_core.config.policy import Policy
from shadow_core.replay import KnownTools
from shadow_store.uncovered import uncovered_in
from shadow_worker._known_tools import PrimaryTools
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
        self.policy, self.known = Policy(), None  # with `known`, a request is a replay

    def request(self, script, **tools):
        def handle():
            dryrun.instrument()
            self.say("Help me")
            with contextlib.suppress(RunStopped):
                script()

        self.tools |= tools
        policies = self.policy.tool_policies()
        if self.known:
            self.model._replies.clear()
            self.run = self.lane.replay(handle, tools=policies, known_tools=self.known)
            self.model._replies.clear()
        else:
            self.run = self.lane.primary(handle)
        self.found = uncovered_in(self.run, "candidate", policies)
        return [each.tool for each in self.found]

    def propose(self, *calls, **tools):
        assert self.request(lambda: self.ask(*calls), **tools) == []
        return self.run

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
    agent.policy = Policy(tools={"refund": {"aliases": "pay_back"}})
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


@pytest.mark.parametrize("result", ["Cancelled, no validation errors", "Error: no", {"ok": False}])
@pytest.mark.parametrize("is_declared", [False, True])
def test_no_word_in_a_result_excuses_a_write(agent, result, is_declared):
    if is_declared:
        write("cancel_order")
    assert agent.loop([("cancel_order", A)], cancel_order=by_hand(result)) == ["cancel_order"]


@pytest.mark.parametrize("name", ["get_order", "load"])
def test_a_write_by_hand_that_returns_a_declared_read(agent, name):
    get_order = read(name)
    tools = {"get_order": get_order, "cancel_order": lambda order: get_order(order)}
    assert agent.loop([("cancel_order", A)], **tools) == ["cancel_order"]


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


@pytest.mark.parametrize("said", [["Observation: paid"], ["refund gave: paid", "Be brief."]])
def test_a_result_that_goes_back_as_the_users_words(agent, said):
    def script():
        agent.ask(("refund", A))
        for text in said:
            agent.say(text)
        agent.prompt = "You help. It is now a minute later."
        agent.ask()

    assert agent.request(script, refund=None) == ["refund"]


@pytest.mark.parametrize("name", ["final_result", "transfer_to_sales", "get_order"])
def test_no_word_in_a_name_excuses_a_tool_and_a_config_line_does(agent, name):
    def tool(order):
        agent.prompt = "You sell."
        return "ok"

    assert agent.loop([(name, A)], **{name: tool}) == [name]
    assert f"`{name}: {{kind: read}}`" in agent.found[0].advice()
    agent.policy = Policy(tools={name: "read"})
    assert agent.loop([(name, A)]) == []


# Honest agents.


def test_a_function_of_another_name_needs_the_alias_that_is_offered(agent):
    turns = [[("refund", A), ("refund", B)]]
    assert agent.loop(*turns, refund=write("pay_back")) == ["refund"]
    assert "`refund: {aliases: [pay_back]}`" in agent.found[0].advice()
    agent.policy = Policy(tools={"refund": {"aliases": ["pay_back"]}})
    assert agent.loop(*turns) == []
    agent.known = KnownTools([])
    assert agent.loop(*turns) == []


def test_old_results_and_examples_in_the_history(agent):
    assert agent.loop([("refund", A)], refund=by_hand()) == ["refund"]
    assert agent.loop([("get_order", A)], get_order=read("get_order")) == []


def test_a_made_up_name(agent):
    def script():
        (asked,) = agent.ask(("refnd", A))
        agent.tell((asked, "Done"))
        agent.ask()

    agent.known = KnownTools([])
    assert agent.request(script, refund=write("refund")) == []


def test_a_cached_read(agent):
    read("get_order")
    assert agent.loop([("get_order", A)], get_order=by_hand()) == []


def test_what_is_asked_for_inside_a_write_is_part_of_it(agent):
    delegate = dryrun.write(name="delegate")(lambda: (agent.ask(("refund", A)), agent.ask()))
    assert agent.request(delegate, refund=None) == []


# Replays stop before the tool runs.


def test_a_tool_that_only_the_candidate_offers_stops_it_before_the_model_is_asked(agent):
    agent.known, ran = KnownTools(["get_order"]), []
    agent.model.prompts.clear()
    assert agent.loop([("wire", A)], wire=lambda order: ran.append(order)) == ["wire"]
    assert (ran, list(agent.model.prompts), agent.found[0].stops_replays) == ([], [], True)


def test_a_tool_that_the_primary_offers_too_stops_the_replay_that_asks_for_it(agent):
    agent.known, ran = KnownTools(["wire"]), []
    assert agent.loop(wire=lambda order: ran.append(order)) == []
    assert agent.loop([("wire", A)]) == ["wire"]
    assert (ran, agent.found[0].stops_replays) == ([], False)


def test_calling_it_a_write_in_the_config_does_not_cover_it(agent):
    agent.known, agent.policy = KnownTools([]), Policy(tools={"wire": "write"})
    assert agent.loop(wire=by_hand()) == ["wire"]


# Proposals.


def findings(primary, candidate, policy):
    return [each.key for each in compare(primary, candidate, None, policy).candidate_diff.findings]


def test_a_tool_that_the_client_runs_is_compared_with_no_config(agent):
    primary, seen = agent.propose(("refund", A), refund=None), PrimaryTools()
    seen.learn(primary, {})
    agent.known = seen.known(None)
    assert findings(primary, agent.propose(("refund", A)), agent.policy) == []
    other = agent.propose(("refund", B))
    assert findings(primary, other, agent.policy) == ["changed_effect:refund:order"]
    assert "missing_effect:refund" in findings(primary, agent.propose(), agent.policy)


def test_a_proposal_against_a_real_write(agent):
    proposed = agent.propose(("refund", A), refund=write("refund"))
    agent.request(lambda: (agent.ask(("refund", A)), agent.tools["refund"]("A-1")))
    assert "earlier_effect:refund" in findings(proposed, agent.run, agent.policy)
    assert "proposed_effect:refund" in findings(agent.run, proposed, agent.policy)


def test_the_one_of_two_calls_that_waits_is_the_proposal(agent):
    refund = write("refund")
    agent.request(lambda: (agent.ask(("refund", A), ("refund", B)), refund("B-2")), refund=refund)
    calls = compare(agent.run, agent.run, None, agent.policy).primary.calls
    assert [(each.arguments["order"], each.source) for each in calls] == [
        ("B-2", "live"),
        ("A-1", "proposed"),
    ]


def test_a_call_that_the_loop_parks_and_answers_for_needs_a_config_line(agent):
    assert agent.loop([("refund", A)], refund=by_hand("Sent for approval")) == ["refund"]
    assert "`refund: {proposal: true}`" in agent.found[0].advice()
    primary, agent.policy = agent.run, Policy(tools={"refund": {"proposal": True}})
    agent.known = KnownTools([])
    assert agent.loop([("refund", B)]) == []
    assert "changed_effect:refund:order" in findings(primary, agent.run, agent.policy)


def test_a_write_that_waits_for_approval_in_the_next_request(agent):
    refund, waiting = write("refund"), []
    assert agent.request(lambda: waiting.extend(agent.ask(("refund", A))), refund=refund) == []
    assert agent.request(lambda: (agent.tell((waiting[0], refund("A-1"))), agent.ask())) == []
