"""What holds for each framework. A test module gives the `scenario` fixture."""

from tests.dryrun.frameworks.lab import call


class EveryFramework:
    call = staticmethod(call)
    done = "done"

    def test_a_replay_shows_the_model_the_primarys_results_and_runs_nothing(self, lab, scenario):
        replies = self.call("get_order", order_id="A"), self.call("refund", order_id="A"), self.done
        primary = lab.live(scenario, *replies)
        shadow = lab.shadow(primary, reads=["get_order"])
        assert primary.ledger == ["read A", "refund A"]
        assert [each.arguments for each in primary.calls] == [{"order_id": "A"}] * 2
        assert shadow.steps == [("get_order", "tape"), ("refund", "tape")]
        assert (shadow.ledger, shadow.seen, shadow.result) == ([], primary.seen, primary.result)
        assert [each.system for each in shadow.prompts] == [each.system for each in primary.prompts]
        assert (len(shadow.run.turns), shadow.run.tainted) == (3, False)

    def test_off_the_tape_a_read_runs_and_a_write_is_simulated(self, lab, scenario):
        replies = self.call("get_order", order_id="B"), self.call("refund", order_id="B"), self.done
        shadow = lab.shadow(lab.live(scenario, self.done), *replies, reads=["get_order"])
        assert shadow.ledger == ["read B"]
        assert shadow.steps == [("get_order", "live"), ("refund", "simulated")]

    def test_a_failed_write_is_no_effect_and_fails_again_from_the_tape(self, lab, scenario):
        primary = lab.live(scenario, self.call("refund", order_id="gone"), self.done)
        shadow = lab.shadow(primary)
        assert {each.outcome for each in primary.calls + shadow.calls} in ({"raised"}, {"rejected"})
        assert shadow.seen == primary.seen

    def test_a_write_with_invalid_arguments_is_no_effect(self, lab, scenario):
        replies = self.call("refund", number=7), self.done
        shadow = lab.shadow(lab.live(scenario, self.done), *replies)
        assert [each for each in shadow.calls if each.outcome == "ok"] == []

    def test_a_tool_of_the_agents_own_class_is_stopped(self, lab, scenario):
        primary = lab.live(scenario, self.call("send", to="ann"), self.done)
        assert (primary.ledger, primary.steps) == (["send ann"], [("send", "live")])
        replayed = lab.shadow(primary)
        assert (replayed.ledger, replayed.seen) == ([], primary.seen)
        shadow = lab.shadow(primary, self.call("send", to="bob"), self.done)
        assert (shadow.ledger, shadow.steps) == ([], [("send", "simulated")])

    def test_a_decorated_tool_is_recorded_once(self, lab, scenario):
        primary = lab.live(scenario, self.call("cancel", order_id="A"), self.done)
        assert [each.arguments for each in primary.calls] == [{"order_id": "A"}]
        assert lab.shadow(primary).prompts[1].system == primary.prompts[1].system
        shadow = lab.shadow(primary, self.call("cancel", order_id="B"), self.done)
        assert (shadow.ledger, len(shadow.calls)) == ([], 1)
        assert "would cancel B" in str(shadow.seen[1])

    def test_tools_are_listed_whatever_the_import_order(self, lab):
        for side in ("live", "shadow"):
            tools = lab.handshake(side)["tools"]
            assert [tools[name][0] for name in ("refund", "send", "cancel")] == [
                None,
                None,
                "write",
            ]


class WithMcp:
    call = staticmethod(call)
    done = "done"

    def test_an_mcp_call_is_recorded_once_and_a_trusted_hint_is_believed(self, lab, scenario):
        scenario = scenario.replace(".run", ".with_mcp")
        primary = lab.live(scenario, self.call("mcp_refund", order_id="A"), self.done)
        assert (primary.ledger, primary.steps) == (["refund A"], [("mcp_refund", "live")])
        assert lab.shadow(primary).seen == primary.seen
        replies = [self.call(name, order_id="B") for name in ("mcp_order", "mcp_refund")]
        shadow = lab.shadow(primary, *replies, self.done)
        assert shadow.steps == [("mcp_order", "live"), ("mcp_refund", "simulated")]
        assert shadow.ledger == ["read B"]


def texts(messages):
    return [text for _, text in messages]
