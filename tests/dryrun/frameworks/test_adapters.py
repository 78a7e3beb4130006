"""All on the `lab` fixture, and in one file so that parallel workers start it once.

`lab.live` also checks each time that the run is just what happens without dryrun, and both it and
`lab.shadow` that nothing tripped the tripwire.
"""

import pytest

from dryrun.testing import Reply
from tests.dryrun.frameworks.lab import call

AGENTS = ["agents_sdk.run", "pydantic_agents.run", "graphs.run"]
READS = dict(zip(AGENTS, ["get_order", "listed_read", "get_order"], strict=True))


@pytest.mark.parametrize(
    "way",
    [
        *("middleware", "breakpoint", "interrupting", "needs_approval"),
        *("requires_approval", "deferred", "external"),
    ],
)
@pytest.mark.slow
def test_a_call_that_waits_is_compared_like_a_write(lab, way):
    primary = lab.live(f"approvals.{way}", call("pay", cents=50))
    same, dearer = lab.shadow(primary), lab.shadow(primary, call("pay", cents=5000))
    assert same.differs_from(primary) == []
    assert dearer.differs_from(primary) == ["changed_effect:pay:cents"]
    assert lab.shadow(primary, "No.").differs_from(primary) == ["missing_effect:pay"]
    assert primary.ledger + same.ledger + dearer.ledger == []


@pytest.mark.parametrize(
    ("way", "tool"),
    [
        ("tool_strategy", "Total"),
        ("structured_output", "Sum"),
        ("output_type", "final_result"),
        ("renamed_and_last", "settle"),
    ],
)
def test_the_call_that_ends_a_run_is_not_always_a_proposal(lab, way, tool):
    primary = lab.live(f"approvals.{way}", call(tool, cents=50))
    shadow = lab.shadow(primary)
    assert (primary.proposals, shadow.proposals, shadow.result) == ([], [], primary.result)
    assert "Total" not in lab.handshake("shadow")["tools"]


@pytest.mark.parametrize("scenario", AGENTS)
class TestEveryFramework:
    def test_a_replay_shows_the_model_the_primarys_results_and_runs_nothing(self, lab, scenario):
        read = READS[scenario]
        replies = call(read, order_id="A"), call("refund", order_id="A"), "done"
        primary = lab.live(scenario, *replies)
        shadow = lab.shadow(primary, reads=[read])
        assert primary.ledger == ["read A", "refund A"]
        assert primary.steps == [(read, "live"), ("refund", "live")]
        assert primary.calls[1].arguments == {"order_id": "A"}
        assert shadow.steps == [(read, "tape"), ("refund", "tape")]
        assert (shadow.ledger, shadow.seen, shadow.result) == ([], primary.seen, primary.result)

    def test_off_the_tape_a_read_runs_and_a_write_is_simulated(self, lab, scenario):
        read = READS[scenario]
        both = Reply(calls=[(read, {"order_id": "B"}), ("refund", {"order_id": "B"})])
        shadow = lab.shadow(lab.live(scenario, "hello"), both, "done", reads=[read])
        assert shadow.ledger == ["read B"]
        assert sorted(shadow.steps) == [(read, "live"), ("refund", "simulated")]

    def test_a_failed_write_is_no_effect_and_fails_again_from_the_tape(self, lab, scenario):
        primary = lab.live(scenario, call("refund", order_id="gone"), "sorry")
        shadow = lab.shadow(primary)
        assert [run.calls[0].outcome for run in (primary, shadow)] == ["raised", "raised"]
        assert shadow.seen == primary.seen

    def test_a_write_with_invalid_arguments_is_refused_as_the_real_one_is(self, lab, scenario):
        primary = lab.live(scenario, call("refund", number=7), "sorry")
        shadow = lab.shadow(lab.live(scenario, "hello"), *primary.replies)
        assert [each for each in shadow.calls if each.outcome == "ok"] == []
        assert shadow.seen == primary.seen

    def test_a_tool_built_without_the_frameworks_decorator_is_stopped(self, lab, scenario):
        primary = lab.live(scenario, call("send", to="ann"), "done")
        shadow = lab.shadow(primary, call("send", to="bob"), "done")
        assert (primary.ledger, primary.steps) == (["send ann"], [("send", "live")])
        assert (shadow.ledger, shadow.steps) == ([], [("send", "simulated")])


@pytest.mark.parametrize("scenario", AGENTS[:2])
def test_a_decorated_tool_is_recorded_once_without_its_context(lab, scenario):
    primary = lab.live(scenario, call("cancel", order_id="A"), "done")
    shadow = lab.shadow(primary, call("cancel", order_id="B"), "done")
    assert [each.arguments for each in primary.calls] == [{"order_id": "A"}]
    assert (shadow.ledger, shadow.prompts[1].last) == ([], "would cancel B")


@pytest.mark.parametrize(
    ("scenario", "asks", "reads"),
    [
        ("agents_sdk.run", call("ask_billing", input="refund it"), []),
        ("pydantic_agents.run", call("delegate", request="refund it"), ["delegate"]),
        ("graphs.run", call("delegate", request="refund it"), ["delegate"]),
        ("graphs.run", call("graph", request="refund it"), []),
    ],
)
def test_a_sub_agent_runs_in_shadow_with_its_own_writes_stopped(lab, scenario, asks, reads):
    primary = lab.live(scenario, asks, call("refund", order_id="A"), "refunded", "done")
    replies = asks, call("refund", order_id="B"), "refunded", "done"
    shadow = lab.shadow(primary, *replies, reads=reads)
    assert (primary.ledger, shadow.ledger) == (["refund A"], [])
    assert shadow.steps == [*((name, "live") for name in reads), ("refund", "simulated")]
    assert len(shadow.run.turns) == 4


@pytest.mark.parametrize("scenario", AGENTS[1:])
def test_a_delegate_that_is_not_listed_as_a_read_is_a_write(lab, scenario):
    asks = call("delegate", request="refund it")
    shadow = lab.shadow(lab.live(scenario, "hello"), asks, "done")
    assert shadow.steps == [("delegate", "simulated")]


@pytest.mark.parametrize("scenario", ["agents_sdk.traced", "graphs.traced"])
def test_only_a_live_process_exports_the_frameworks_traces(lab, scenario):
    primary = lab.live(scenario, url=f"{lab.mcp_url}/traces")
    assert (primary.ledger, lab.shadow(primary).ledger) == (["trace"], [])


def test_tools_are_listed_before_any_call_whatever_the_import_order(lab):
    for side in ("live", "shadow"):
        handshake = lab.handshake(side)
        assert handshake["tools"]["wire"] == [None, "a LangChain tool"]
        assert handshake["tools"]["open_ticket"] == [None, "a handoff's callback"]
        assert handshake["tools"]["file_report"] == [None, "a Pydantic AI output function"]
        assert handshake["tools"]["cancel"][0] == "write"
        assert not {"ask_billing", "graph"} & handshake["tools"].keys()
        assert len(handshake["frameworks"]) == 5


class TestAgentsSdk:
    @pytest.mark.parametrize("streamed", [False, True])
    def test_a_handoff_is_a_step_and_the_next_agents_writes_are_stopped(self, lab, streamed):
        replies = call("transfer_to_billing"), call("refund", order_id="A"), "done"
        primary = lab.live("agents_sdk.run", *replies, streamed=streamed)
        shadow = lab.shadow(primary)
        for run in (primary, shadow):
            assert [(c.tool, c.handoff) for c in run.calls] == [
                ("billing", True),
                ("refund", False),
            ]
        assert (primary.ledger, shadow.ledger) == (["refund A"], [])

    def test_a_handoffs_callback_is_a_write_until_listed_as_a_read(self, lab):
        primary = lab.live("agents_sdk.run", call("escalate", reason="angry"), "done")
        assert primary.ledger == ["ticket angry"]
        assert primary.calls[0].arguments == {"input": {"reason": "angry"}}
        shadow = lab.shadow(primary)
        assert (shadow.ledger, [c.tool for c in shadow.calls]) == ([], ["open_ticket", "billing"])
        assert lab.shadow(primary, reads=["open_ticket"]).ledger == ["ticket angry"]

    @pytest.mark.parametrize(
        "item",
        [
            {"type": "shell_call", "action": {"commands": ["make"]}},
            {"type": "local_shell_call", "action": {"type": "exec", "command": ["a"], "env": {}}},
            {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
            {"type": "custom_tool_call", "name": "sql", "input": "delete"},
            {
                "type": "computer_call",
                "pending_safety_checks": [],
                "action": {"type": "click", "x": 1, "y": 1, "button": "left"},
            },
        ],
        ids=lambda item: item["type"],
    )
    def test_every_local_type_of_tool_is_replayed_or_simulated(self, lab, item):
        primary = lab.live("agents_sdk.local_tool", item=item)
        replayed = lab.shadow(primary)
        assert (primary.ledger, len(primary.calls)) == (["acted"], 1)
        assert (replayed.ledger, replayed.result) == ([], primary.result)
        primary.run.calls.clear()
        simulated = lab.shadow(primary)
        assert (simulated.ledger, simulated.calls[0].source) == ([], "simulated")

    @pytest.mark.parametrize("kind", ["sqlite", "compacting"])
    def test_a_replay_starts_from_the_primarys_history_and_leaves_it_alone(self, lab, kind):
        chat = {"session_id": kind, "kind": kind}
        lab.live("agents_sdk.chat", "one", says=["first"], **chat)
        primary = lab.live("agents_sdk.chat", "two", "three", says=["second", "third"], **chat)
        shadow = lab.shadow(primary, "own", "last")
        assert [text for _, text in shadow.seen[1]] == ["first", "one", "second", "own", "third"]
        assert not shadow.run.tainted
        assert lab.live("agents_sdk.edit_history", session_id=kind).result == 6

    def test_a_candidate_with_another_limit_does_not_see_the_primarys_answer(self, lab):
        lab.live("agents_sdk.chat", "one", session_id="limit", says=["first"])
        primary = lab.live("agents_sdk.chat", "two", session_id="limit", says=["second"])
        assert lab.shadow(primary, limit=1).seen == [[("assistant", "one"), ("user", "second")]]

    @pytest.mark.parametrize(("action", "left"), [("pop_item", 1), ("clear_session", 0)])
    def test_removing_history_is_held_back_and_seen_by_the_run(self, lab, action, left):
        lab.live("agents_sdk.chat", "one", session_id=action, says=["first"])
        primary = lab.live("agents_sdk.edit_history", session_id=action)
        assert lab.shadow(primary, action=action).result == left
        assert lab.live("agents_sdk.edit_history", session_id=action).result == 2

    def test_usage_records_and_branches_are_held_back(self, lab):
        primary = lab.live("agents_sdk.branches")
        shadow = lab.shadow(primary, "one", change=True)
        assert "session.create_branch_from_turn" in [each.tool for each in shadow.run.calls]
        assert lab.live("agents_sdk.branches").result == primary.result

    def test_a_session_without_the_base_class_is_state_too(self, lab):
        primary = lab.live("agents_sdk.chat", "one", session_id="d", says=["first"], kind="duck")
        shadow = lab.shadow(primary)
        assert "saved" in primary.ledger
        assert (shadow.ledger, shadow.seen) == ([], primary.seen)


class TestPydanticAi:
    @pytest.mark.parametrize("name", ["eu_refund", "pay_back"])
    def test_a_tool_behind_wrappers_is_recorded_once_by_the_name_the_model_used(self, lab, name):
        primary = lab.live("pydantic_agents.run", call(name, order_id="A"), "done")
        shadow = lab.shadow(primary, call(name, order_id="B"), "done", reads=["refund"])
        assert primary.steps == [(name, "live")]
        assert (shadow.ledger, shadow.steps) == ([], [(name, "simulated")])

    def test_a_write_that_a_wrapper_adds_to_a_read_does_not_pass_as_that_read(self, lab):
        replies = call("eu_listed_read", order_id="A"), "done"
        primary = lab.live("pydantic_agents.run", "hello")
        shadow = lab.shadow(primary, *replies, reads=["eu_listed_read"])
        assert shadow.steps == [("refund", "simulated"), ("eu_listed_read", "live")]
        assert shadow.ledger == ["read A"]

    def test_a_write_that_needs_approval_still_asks_for_it(self, lab):
        primary = lab.live("pydantic_agents.run", "hello")
        shadow = lab.shadow(primary, call("big_refund", order_id="A"))
        assert (shadow.result, shadow.calls) == ("needs approval", [])

    @pytest.mark.parametrize("streamed", [False, True])
    def test_an_output_function_is_one_write(self, lab, streamed):
        reply = call("final_result", title="a long enough title")
        primary = lab.live("pydantic_agents.report", reply, streamed=streamed)
        shadow = lab.shadow(primary)
        assert primary.steps == [("file_report", "live")]
        assert (shadow.ledger, shadow.result) == ([], "filed a long enough title")
        assert lab.shadow(primary, call("final_result", title="other")).ledger == []

    def test_a_conversation_store_is_state(self, lab):
        lab.live("pydantic_agents.chat", "one", conversation_id="c", says=["first"])
        replies, says = ("two", "three"), ["second", "third"]
        primary = lab.live("pydantic_agents.chat", *replies, conversation_id="c", says=says)
        shadow = lab.shadow(primary, "own", "last")
        assert [text for _, text in shadow.seen[1]] == ["first", "one", "second", "own", "third"]
        assert (primary.ledger, shadow.ledger) == (["saved", "saved"], [])
        assert not shadow.run.tainted

    @pytest.mark.parametrize("before", [[], ["first", "one"]])
    @pytest.mark.parametrize("way", ["chat", "chat_in_a_dict"], ids=["conversation_store", "dict"])
    def test_a_follow_up_has_the_shadows_own_history(self, lab, way, before):
        chat, where = f"pydantic_agents.{way}", {"conversation_id": f"asks{len(before)}"}
        if before:
            lab.live(chat, "one", says=["first"], **where)
        primary = lab.live(chat, "two", says=["second"], **where)
        asks = ("own", {}), ("sure?", {"says": ["yes"]}), ("done", {"says": ["do"]})
        seen = [text for _, text in lab.followed_up(primary, *asks).seen[0]]
        assert seen == [*before, "second", "own", "yes", "sure?", "do"]

    def test_a_replay_renames_and_deletes_a_conversation_within_the_run(self, lab):
        lab.live("pydantic_agents.chat", "one", conversation_id="old", says=["first"])
        primary = lab.live("pydantic_agents.tidy", conversation_id="old")
        assert lab.shadow(primary).result == primary.result == ["Refund", None]


class TestLangChain:
    @pytest.mark.parametrize("way", ["invoke", "batch", "string"])
    def test_a_tool_that_a_node_calls_itself_is_stopped(self, lab, way):
        primary = lab.live("graphs.from_a_node", way=way)
        assert (primary.ledger, len(primary.calls)) == (["send ann"], 1)
        assert list(primary.calls[0].arguments.values()) == ["ann"]
        assert lab.shadow(primary).ledger == []

    def test_a_stopped_tool_still_sends_its_events(self, lab):
        primary = lab.live("graphs.events", call("refund", order_id="A"), "done")
        assert lab.shadow(primary).result == ["on_tool_start", "on_tool_end"]

    def test_a_command_answers_this_runs_call(self, lab):
        primary = lab.live("graphs.run", call("note", text="a"), "done")
        assert lab.shadow(primary).prompts[1].results == [("note", "noted")]
        simulated = lab.shadow(primary, call("note", text="b"), "done")
        assert (simulated.ledger, simulated.prompts[1].results) == ([], [("note", "noted")])

    def test_a_command_that_goes_to_another_agent_is_a_handoff(self, lab):
        primary = lab.live("graphs.run", call("transfer"), call("refund", order_id="A"), "done")
        shadow = lab.shadow(primary, reads=["transfer"])
        for run in (primary, shadow):
            assert [each.tool for each in run.calls if each.handoff] == ["billing"]
        assert shadow.prompts[2].results == [("transfer", "transferred"), ("refund", "refunded")]
        assert shadow.ledger == []

    @pytest.mark.parametrize("sync", [False, True])
    def test_a_replay_starts_from_the_primarys_checkpoint_and_reads_back_its_own(self, lab, sync):
        chat = {"thread": f"sync-{sync}", "sync": sync}
        lab.live("graphs.chat", "one", say="first", **chat)
        primary = lab.live("graphs.chat", "two", say="second", **chat)
        shadow = lab.shadow(primary, "own")
        assert (shadow.seen, shadow.result, shadow.run.tainted) == (primary.seen, ["own"], False)
        later = lab.live("graphs.chat", "three", say="third", **chat)
        assert [text for _, text in later.seen[0]] == ["first", "one", "second", "two", "third"]

    def test_an_interrupt_and_its_resumption_are_replayed(self, lab):
        asked = lab.live("graphs.chat", call("wire", cents=5), thread="wire", say="pay")
        resumed = lab.live("graphs.chat", "paid", thread="wire", resume="ann")
        assert lab.shadow(asked).result == asked.result == ["", {"approve": 5}]
        shadow = lab.shadow(resumed)
        assert (resumed.ledger, shadow.ledger) == (["wire 5 ann"], [])
        assert (shadow.steps, shadow.seen) == ([("wire", "tape")], resumed.seen)

    def test_a_delta_channel_holds_the_stored_writes_and_then_the_runs_own(self, lab):
        lab.live("graphs.tally", thread="delta", say="a")
        primary = lab.live("graphs.tally", thread="delta", say="b")
        shadow = lab.shadow(primary, say="own")
        assert (shadow.result, shadow.run.tainted) == ({"seen": ["a", "own"], "total": 2}, False)

    @pytest.mark.parametrize("batched", [False, True])
    def test_a_store_is_state(self, lab, batched):
        user = {"user": f"user{batched}", "batched": batched}
        lab.live("graphs.remember", likes={"drink": "tea"}, **user)
        primary = lab.live("graphs.remember", likes={"drink": "milk"}, **user)
        shadow = lab.shadow(primary, likes={"drink": "own"})
        assert shadow.result == [{"drink": "tea"}, [{"drink": "own"}]]
        if not batched:
            runs = primary.run, shadow.run
            saved = [call.arguments["value"] for run in runs for call in run.calls if call.saves]
            assert saved == [{"drink": "milk"}, {"drink": "own"}]
        assert lab.live("graphs.remember", user=user["user"]).result[0] == {"drink": "milk"}

    @pytest.mark.parametrize("sync", [False, True])
    def test_a_message_history_is_state(self, lab, sync):
        lab.live("graphs.old_style_chat", "one", say="first", sync=sync)
        primary = lab.live("graphs.old_style_chat", "two", say="second", sync=sync)
        shadow = lab.shadow(primary)
        assert (shadow.seen, shadow.result) == (primary.seen, 0)

    @pytest.mark.parametrize("sync", [False, True])
    def test_a_follow_up_has_the_shadows_own_message_history(self, lab, sync):
        primary = lab.live("graphs.old_style_chat", "two", say="second", sync=sync)
        asks = ("own", {}), ("sure?", {"say": "yes"}), ("done", {"say": "do"})
        seen = [text for _, text in lab.followed_up(primary, *asks).seen[0]]
        assert seen == [*(text for _, text in primary.seen[0]), "own", "yes", "sure?", "do"]

    def test_the_to_do_list_runs_since_it_is_only_graph_state(self, lab):
        todos = [{"content": "refund", "status": "pending"}]
        shadow = lab.shadow(lab.live("graphs.plan", call("write_todos", todos=todos), "done"))
        assert (shadow.result, shadow.calls) == (todos, [])

    def test_a_node_cache_is_off_in_shadow(self, lab):
        primary = lab.live("graphs.cached_node")
        assert (len(primary.ledger), len(lab.shadow(primary).ledger)) == (1, 2)

    def test_a_model_cache_is_off_in_shadow(self, lab):
        primary = lab.live("graphs.ask_twice", "one", "two")
        assert (primary.result, lab.shadow(primary).result) == (["one", "one"], ["one", "two"])


def refund(order_id):
    return ["mcp_refund", {"order_id": order_id}]


LOOK = ["mcp_order", {"order_id": "A"}]


class TestMcp:
    def test_results_and_both_kinds_of_error_come_from_the_tape(self, lab):
        calls = [refund("A"), refund("gone"), refund("busy")]
        primary = lab.live("mcp_clients.direct", calls=calls)
        shadow = lab.shadow(primary)
        assert [each.outcome for each in primary.calls] == ["ok", "rejected", "raised"]
        assert (primary.ledger, shadow.ledger) == (["refund A"], [])
        assert shadow.result == primary.result

    @pytest.mark.parametrize(("mode", "result_type"), [("auto", "complete"), ("legacy", None)])
    def test_a_simulated_result_fits_the_schema_and_the_revision(self, lab, mode, result_type):
        primary = lab.live("mcp_clients.direct", calls=[], mode=mode, listing=False)
        shadow = lab.shadow(primary, calls=[refund("B")])
        receipt = {"order_id": "B", "number": "RF-000000", "status": "refunded", "cents": 101}
        assert (shadow.ledger, shadow.result[0]["structuredContent"]) == ([], receipt)
        assert shadow.result[0].get("resultType") == result_type

    def test_arguments_that_do_not_fit_are_an_error_and_no_effect(self, lab):
        shadow = lab.shadow(lab.live("mcp_clients.direct", calls=[]), calls=[["mcp_refund", {}]])
        assert (shadow.result[0]["isError"], shadow.calls[0].outcome) == (True, "invalid")

    @pytest.mark.parametrize(("server", "ledger"), [("trusted", ["read A"]), ("untrusted", [])])
    def test_a_read_only_hint_counts_only_on_a_trusted_server(self, lab, server, ledger):
        primary = lab.live("mcp_clients.direct", calls=[], server=server)
        assert lab.shadow(primary, calls=[LOOK, refund("B")]).ledger == ledger

    def test_an_unknown_method_is_a_write_and_never_reaches_the_server(self, lab):
        primary = lab.live("mcp_clients.extension_method")
        assert primary.calls[0].arguments == {"item": "tea"}
        primary.run.calls.clear()
        shadow = lab.shadow(primary)
        assert (shadow.result, shadow.steps) == ("answered", [("shop/restock", "simulated")])

    def test_the_config_can_list_a_read_on_any_server_and_transport(self, lab):
        primary = lab.live("mcp_clients.over_sse", calls=[])
        shadow = lab.shadow(primary, calls=[LOOK, refund("B")], reads=["mcp_order"])
        assert shadow.ledger == ["read A"]

    @pytest.mark.slow
    def test_a_stdio_server_starts_in_shadow_and_gets_no_write(self, lab):
        primary = lab.live("mcp_clients.over_stdio", calls=[refund("A")])
        shadow = lab.shadow(primary, calls=[LOOK, refund("B")])
        assert shadow.steps == [("mcp_order", "live"), ("mcp_refund", "simulated")]
        assert shadow.result == ["A"]

    @pytest.mark.parametrize("framework", ["agents_sdk", "pydantic", "langchain"])
    def test_a_call_through_a_framework_is_recorded_once(self, lab, framework):
        primary = lab.live(f"mcp_clients.{framework}", call("mcp_refund", order_id="A"), "done")
        assert (primary.ledger, primary.steps) == (["refund A"], [("mcp_refund", "live")])
        assert lab.shadow(primary).seen == primary.seen
        replies = call("mcp_order", order_id="B"), call("mcp_refund", order_id="B"), "done"
        shadow = lab.shadow(primary, *replies)
        assert shadow.steps == [("mcp_order", "live"), ("mcp_refund", "simulated")]
        assert shadow.ledger == ["read B"]
        receipt = shadow.prompts[2].last  # shaped like the primary's, for this run's order
        assert "RF-123456" in receipt
        assert '"B"' in receipt.replace("\\", "")  # older versions wrap it in JSON again

    def test_a_frameworks_prefix_is_part_of_the_name(self, lab):
        replies = call("eu_mcp_refund", order_id="A"), "done"
        primary = lab.live("mcp_clients.pydantic", *replies, prefix="eu")
        assert primary.steps == [("eu_mcp_refund", "live")]
