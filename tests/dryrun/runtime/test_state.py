import dryrun


def memory(**load_options):
    stored = ["hello"]

    @dryrun.state.load(**load_options)
    def history(conversation: str) -> list[str]:
        return list(stored)

    @dryrun.state.save
    def remember(conversation: str, text: str) -> int:
        stored.append(text)
        return len(stored)

    return stored, lambda text: (history("c"), remember("c", text), history("c"))


def test_loads_come_from_the_tape_and_saves_are_held_back(lane):
    stored, chat = memory()
    tape = lane.primary(lambda: chat("hi"))
    run = lane.replay(lambda: chat("hi"), tape)
    assert lane.returned == (["hello"], 2, ["hello", "hi"])
    assert stored == ["hello", "hi"]
    assert not run.tainted
    for calls in (tape.calls, run.calls):
        assert [(c.kind, c.saves) for c in calls] == [("state", s) for s in (False, True, False)]


def test_a_load_that_cannot_show_this_runs_save_taints_it(lane):
    _, chat = memory()
    assert lane.replay(lambda: chat("other"), lane.primary(lambda: chat("hi"))).tainted


def test_merge_lets_a_run_load_what_it_saved(lane):
    stored, chat = memory(merge=lambda loaded, name, arguments: [*loaded, arguments["text"]])
    run = lane.replay(lambda: chat("other"), lane.primary(lambda: chat("hi")))
    assert lane.returned == (["hello"], 2, ["hello", "other"])
    assert stored == ["hello", "hi"]
    assert not run.tainted


def test_a_load_that_misses_runs_for_real(lane):
    stored, chat = memory()
    lane.replay(lambda: chat("hi"))
    assert lane.returned[0] == stored == ["hello"]


def test_without_live_reads_a_load_that_misses_starts_empty(lane):
    _, chat = memory()
    lane.replay(lambda: chat("hi"), live_reads=False)
    assert lane.returned[0] == []
