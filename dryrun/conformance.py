"""Tests an agent against docs/reference/protocol.md: `python -m dryrun.conformance URL`.

It speaks plain JSON and shares no code with the middleware, so it holds any SDK to the same page.
"""

import argparse
import base64
import json
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

_PROTOCOL = 2
_PATH = "/.shadowlane/replay"
_MARK = "x-shadowlane-mode"
_ABSENT = "/conformance-no-such-route"
_ROUTE = "/conformance"


class _Broken(Exception):
    """The agent does not do as the protocol says."""


def _expect(found: Any, wanted: Any, what: str) -> None:
    if found != wanted:
        raise _Broken(f"{what} is {found!r:.200}, and must be {wanted!r}")


class _Agent:
    def __init__(self, url: str, token: str) -> None:
        self.token = token
        headers = {"x-shadowlane-token": token} if token else {}
        self.client = httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False)
        self.hello: dict[str, Any] = {}

    def expect(self, reply: httpx.Response, status: int) -> httpx.Response:
        if _MARK not in reply.headers:
            raise _Broken(f"the reply, a {reply.status_code}, has no {_MARK} header")
        _expect(reply.status_code, status, "the status")
        _expect(reply.headers[_MARK], self.hello.get("mode", reply.headers[_MARK]), _MARK)
        return reply

    def post(self, request: dict[str, Any] | None = None, **fields: Any) -> httpx.Response:
        request = request or {"method": "GET", "target": _ABSENT}
        envelope = {"format": 1, "id": "conformance", "request": request} | fields
        return self.send(zlib.compress(json.dumps(envelope).encode()))

    def send(self, body: bytes) -> httpx.Response:
        headers = {"content-type": "application/x-shadowlane-envelope"}
        return self.client.post(_PATH, content=body, headers=headers)

    def script(self, *steps: Any, request: Any = None, **fields: Any) -> tuple[Any, Any]:
        """The run, and what the app answered."""
        # The padding puts `-` and `_` in the encoded body, where the other alphabet has none.
        body = json.dumps({"steps": steps, "padding": "???>>>"}).encode()
        inner = {
            "method": "POST",
            "target": _ROUTE,
            "headers": [["content-type", "application/json"]],
            "body": base64.urlsafe_b64encode(body).decode(),
        }
        reply = self.expect(self.post(inner | (request or {}), **fields), 200).json()
        response = reply.get("response") or {}
        if response.get("status") != 200 or reply["run"].get("error"):
            return reply["run"], None
        return reply["run"], json.loads(base64.urlsafe_b64decode(response["body"] + "=="))


def _call(tool: str, **arguments: Any) -> dict[str, Any]:
    return {"call": tool, "arguments": arguments}


def _taped(step: dict[str, Any], kind: str, result: Any, **more: Any) -> dict[str, Any]:
    return {
        "tool": step["call"],
        "arguments": step["arguments"],
        "kind": kind,
        "result": result,
    } | more


def _sources(run: Any) -> list[str]:
    return [call.get("source", "live") for call in run["calls"]]


def _error(run: Any) -> str | None:
    return (run.get("error") or {}).get("kind")


Check = Callable[[_Agent], None]
_CHECKS: list[tuple[str, str, Check]] = []


def _check(needs: str, rule: str) -> Callable[[Check], None]:
    return lambda check: _CHECKS.append((needs, rule, check))


_LOOKUP, _CHARGE = _call("lookup", key="a"), _call("charge", amount=5)


@_check("any", "the handshake gives the mode, the version and the build")
def _(agent: _Agent) -> None:
    reply = agent.expect(agent.client.get(_PATH), 200)
    hello = reply.json()
    _expect(hello.get("format", 1), 1, "format")
    _expect(hello["mode"] in ("live", "shadow"), True, "whether mode is live or shadow")
    _expect(reply.headers[_MARK], hello["mode"], _MARK)
    for name in ("version", "build"):
        _expect(isinstance(hello[name], str) and hello[name] != "", True, f"whether {name} is text")
    for name, tool in hello.get("tools", {}).items():
        _expect(
            tool.get("kind") in ("read", "write", "state", None), True, f"whether {name} has a kind"
        )
    agent.hello = hello


@_check("any", "the handshake gives a protocol that is new enough")
def _(agent: _Agent) -> None:
    if (protocol := agent.hello.get("protocol", 1)) < _PROTOCOL:
        raise _Broken(f"protocol is {protocol}, and must be {_PROTOCOL} or more: upgrade the SDK")


@_check("shadow", "the handshake says whether the process is behind the wall")
def _(agent: _Agent) -> None:
    wall = agent.hello.get("wall") or {}
    _expect(isinstance(wall.get("up"), bool), True, "whether wall.up is true or false")
    for each in wall.get("refused", []):
        is_whole = each["kind"] in ("connection", "file") and isinstance(each["target"], str)
        _expect(is_whole, True, "whether each of wall.refused has a kind and a target")


@_check("any", "a stranger is refused")
def _(agent: _Agent) -> None:
    if agent.token:
        agent.expect(agent.client.get(_PATH, headers={"x-shadowlane-token": "wrong"}), 401)
    else:
        agent.expect(agent.client.get(_PATH, headers={"origin": "http://localhost"}), 403)


@_check("any", "no other path under /.shadowlane reaches the app")
def _(agent: _Agent) -> None:
    agent.expect(agent.client.get("/.shadowlane/entry/none"), 404)


@_check("any", "other methods are refused")
def _(agent: _Agent) -> None:
    agent.expect(agent.client.options(_PATH), 405)


@_check("live", "a live process refuses a replay")
def _(agent: _Agent) -> None:
    agent.expect(agent.post(), 409)


@_check("shadow", "what is no envelope is refused")
def _(agent: _Agent) -> None:
    for body in (b'{"id": "not compressed"}', zlib.compress(b"{"), zlib.compress(b'{"id": "a"}')):
        agent.expect(agent.send(body), 400)


@_check("shadow", "an envelope of a later format is refused")
def _(agent: _Agent) -> None:
    agent.expect(agent.post(format=1000), 400)


@_check("shadow", "a replay gives a run, and unknown fields are ignored")
def _(agent: _Agent) -> None:
    reply = agent.expect(agent.post(id="one", field_of_a_later_release=[1]), 200).json()
    wanted = {"id": "one", "mode": "shadow"} | {k: agent.hello[k] for k in ("version", "build")}
    for name, value in wanted.items():
        _expect(reply["run"].get(name), value, f"run.{name}")
    _expect(reply["run"].get("status"), (reply.get("response") or {}).get("status"), "run.status")


@_check("script", "the handshake lists the tools and their kinds")
def _(agent: _Agent) -> None:
    kinds = {"lookup": "read", "charge": "write", "recall": "state", "remember": "state"}
    _expect({name: agent.hello["tools"][name]["kind"] for name in kinds}, kinds, "tools")


@_check("script", "the handshake and the run fingerprint the tools' code, and name the process")
def _(agent: _Agent) -> None:
    for where, told in (("the handshake", agent.hello), ("the run", agent.script()[0])):
        code = told.get("code") or {}
        bodies = {code.get(name) for name in ("lookup", "charge", "recall", "remember")} - {None}
        _expect(len(bodies), 4, f"the number of distinct fingerprints in {where}")
        _expect(code["charge"], agent.hello["code"]["charge"], f"that of charge in {where}")
        _expect(bool(told.get("process")), True, f"whether {where} has a process")


@_check("script", "a read with tape: false runs, though the tape has it")
def _(agent: _Agent) -> None:
    tape, tools = [_taped(_LOOKUP, "read", "taped")], {"lookup": {"tape": False}}
    run, answer = agent.script(_LOOKUP, tape=tape, tools=tools)
    _expect((answer["results"], _sources(run)), (["real:a"], ["live"]), "what it gave")


@_check("script", "the app sees the inner request, and nothing of the envelope")
def _(agent: _Agent) -> None:
    headers = [["content-type", "application/json"], ["x-note", "é"], ["content-length", "1"]]
    headers += [["x-shadowlane-run", "a"]]
    _, seen = agent.script(request={"target": f"{_ROUTE}?a=%20b&a=", "headers": headers})
    _expect(seen["query"], "a=%20b&a=", "the query")
    _expect(seen["headers"].get("x-note"), "é", "a Latin-1 header")
    own = [name for name in seen["headers"] if name.startswith("x-shadowlane-")]
    _expect(own, [], "the list of Shadowlane's headers that the app saw")


@_check("script", "the app sees the caller that the primary saw")
def _(agent: _Agent) -> None:
    placeholders = [["header", "authorization", "Bearer none"]]
    caller = {"address": "192.0.2.7", "port": 1, "scheme": "https", "placeholders": placeholders}
    _, seen = agent.script(caller=caller)
    _expect([seen["address"], seen["scheme"]], ["192.0.2.7", "https"], "the caller")
    _expect(seen["headers"].get("authorization"), "Bearer none", "the placeholder")


@_check("script", "a write never runs, on the tape or off it")
def _(agent: _Agent) -> None:
    _expect(_sources(agent.script(_CHARGE)[0]), ["simulated"], "the source, with no tape,")
    steps = _CHARGE, _CHARGE, _call("charge", amount=6)
    run, seen = agent.script(*steps, tape=[_taped(_CHARGE, "write", {"id": "t"})])
    _expect(seen["changes"], 0, "the number of real changes")
    _expect(_sources(run), ["tape", "simulated", "simulated"], "the sources")
    _expect(seen["results"][0], {"id": "t"}, "the first result")
    _expect(list(seen["results"][2]), ["id"], "the fields of a simulated result")
    made = [[call["kind"], call.get("outcome", "ok"), call["arguments"]] for call in run["calls"]]
    _expect(made, [["write", "ok", step["arguments"]] for step in steps], "the calls")


@_check("script", "a tool that the config or the primary calls a write is one")
def _(agent: _Agent) -> None:
    run, _ = agent.script(_LOOKUP, tools={"lookup": {"kind": "write"}})
    _expect(_sources(run), ["simulated"], "the source, by the config,")
    run, _ = agent.script(_LOOKUP, tape=[_taped(_call("lookup", key="b"), "write", "x")])
    _expect(_sources(run), ["simulated"], "the source, by the tape,")


@_check("script", "reads get their results in order, then the last again; a miss runs")
def _(agent: _Agent) -> None:
    tape = [_taped(_LOOKUP, "read", result) for result in "12"]
    run, seen = agent.script(_LOOKUP, _LOOKUP, _LOOKUP, _call("lookup", key="b"), tape=tape)
    _expect(seen["results"], ["1", "2", "2", "real:b"], "the results")
    _expect(_sources(run), ["tape", "tape", "tape", "live"], "the sources")
    _expect(run.get("tainted", False), False, "tainted")


@_check("script", "what the primary read after a write is served only after that write")
def _(agent: _Agent) -> None:
    tape = [_taped(_CHARGE, "write", {"id": "t"}), _taped(_LOOKUP, "read", "after")]
    run, seen = agent.script(_LOOKUP, _CHARGE, _LOOKUP, tape=tape)
    _expect(seen["results"], ["real:a", {"id": "t"}, "after"], "the results")
    _expect(run.get("tainted"), True, "tainted")


@_check("script", "without live_reads a miss fails, and does not run")
def _(agent: _Agent) -> None:
    run, _ = agent.script(_LOOKUP, live_reads=False)
    _expect([run["calls"][0].get("outcome"), *_sources(run)], ["raised", "simulated"], "the call")


@_check("script", "a recorded exception is raised again")
def _(agent: _Agent) -> None:
    raised = {"type": "elsewhere:Gone", "message": "no such key"}
    _, seen = agent.script(
        _LOOKUP, tape=[_taped(_LOOKUP, "read", None, outcome="raised", raised=raised)]
    )
    _expect(seen["results"], [{"raised": "no such key"}], "the result")


@_check("script", "arguments match under the config's rules and aliases")
def _(agent: _Agent) -> None:
    tools = {"lookup": {"aliases": ["find"], "rules": {"ignore": ["key"]}}}
    _, seen = agent.script(_LOOKUP, tape=[_taped(_call("find", key="z"), "read", "1")], tools=tools)
    _expect(seen["results"], ["1"], "the result")


@_check("script", "state is loaded from the tape, and saves are held back")
def _(agent: _Agent) -> None:
    load = _call("recall", key="c")
    steps = load, _call("remember", key="c", text="hi")
    run, seen = agent.script(*steps, tape=[_taped(load, "state", ["hello"])])
    _expect([seen["results"][0], seen["changes"]], [["hello"], 0], "the load and the real changes")
    _expect([call.get("saves", False) for call in run["calls"]], [False, True], "saves")


@_check("script", "a replay goes on from the saves and the writes of the one before")
def _(agent: _Agent) -> None:
    load = _call("recall", key="c")
    tape = [_taped(load, "state", ["hello"]), _taped(_CHARGE, "write", {"id": "t"})]
    tape.append(_taped(_LOOKUP, "read", "after"))
    steps = load, _call("remember", key="c", text="hi"), _CHARGE
    run, _ = agent.script(*steps, id="first", tape=tape, keep_memory=True)
    _, seen = agent.script(load, _LOOKUP, id="first", tape=tape, memory=run.get("memory"))
    _expect([seen["results"], seen["changes"]], [[["hello", "hi"], "after"], 0], "what it saw")


@_check("script", "turns are recorded, and max_turns ends a run")
def _(agent: _Agent) -> None:
    turn = {"turn": True}
    run, _ = agent.script(turn, _LOOKUP, turn, turn, max_turns=2)
    _expect([each["input_tokens"] for each in run["turns"]], [10, 10], "the input tokens")
    _expect([run["calls"][0].get("turn"), _error(run)], [0, "turn_cap"], "the turn and the error")


@_check("script", "a run tells what the model was told, offered and asked for")
def _(agent: _Agent) -> None:
    run, _ = agent.script({"ask": "charge", "arguments": {"amount": 5}})
    _expect(agent.hello.get("instrumented"), True, "instrumented")
    _expect(run.get("system_prompt"), "You help.", "system_prompt")
    tools = ["charge", "lookup", "notify", "recall", "remember"]
    _expect(sorted(run.get("offered", [])), tools, "offered")
    _expect([each["tool"] for each in run["turns"][0]["asked"]], ["charge"], "asked")
    _expect(run.get("limits_hit", []), [], "limits_hit")


@_check("script", "an ask tells what covers its tool, and that it was answered")
def _(agent: _Agent) -> None:
    run, _ = agent.script({"ask": "notify", "arguments": {"text": "hi"}})
    asked = run["turns"][0]["asked"][0]
    _expect([asked.get("answered"), asked.get("cover")], [True, None], "answered and cover")
    run, _ = agent.script({"ask": "lookup", "arguments": {"key": "a"}})
    asked = run["turns"][0]["asked"][0]
    _expect([asked.get("cover"), asked.get("kind")], ["declared", "read"], "cover and kind")


@_check("script", "a replay stops before a tool that nothing covers can run")
def _(agent: _Agent) -> None:
    declared = {"ask": "lookup", "arguments": {"key": "a"}}
    run, _ = agent.script(declared, known_tools={"may_offer": []})
    _expect([run.get("stopped_for"), run.get("calls", [])], [["notify"], []], "once offered")
    known = {"may_offer": ["notify"]}
    run, _ = agent.script(declared, known_tools=known)
    _expect(run.get("stopped_for", []), [], "stopped_for, if it may be offered,")
    run, _ = agent.script({"ask": "notify", "arguments": {"text": "hi"}}, known_tools=known)
    _expect([run.get("stopped_for"), len(run["turns"])], [["notify"], 1], "once asked for")


@_check("script", "a side effect outside any tool is stopped, and listed")
def _(agent: _Agent) -> None:
    run, seen = agent.script({"program": True})
    _expect([each["kind"] for each in run.get("blocked", [])], ["subprocess"], "blocked")
    _expect(seen["changes"], 0, "the number of real changes")


@_check("script", "a write after the response is in the run, or counted in the handshake")
def _(agent: _Agent) -> None:
    def counted() -> int:
        counters = agent.client.get(_PATH).json().get("counters", {})
        return int(counters.get("writes_after_a_run", 0))

    before = counted()
    run, _ = agent.script({"charge_after": 0.3})
    give_up = time.monotonic() + 5
    while not run.get("calls") and counted() == before:
        if time.monotonic() > give_up:
            raise _Broken("it is neither in calls nor in counters.writes_after_a_run")
        time.sleep(0.05)


@_check("script", "at the deadline the partial run is returned")
def _(agent: _Agent) -> None:
    began = time.monotonic()
    run, _ = agent.script(_CHARGE, {"sleep": 20}, deadline=1)
    _expect([len(run["calls"]), _error(run)], [1, "timeout"], "the calls made and the error")
    _expect(time.monotonic() - began < 6, True, "whether it came within 5 s of the deadline")


@_check("script", "a crash is the run's error, and no failure of the reply")
def _(agent: _Agent) -> None:
    run, _ = agent.script(_CHARGE, {"crash": "on purpose"})
    _expect([len(run["calls"]), _error(run) in ("crash", "status")], [1, True], "the run")


@_check("script", "a response past max_response_bytes is an error")
def _(agent: _Agent) -> None:
    _expect(_error(agent.script(max_response_bytes=10)[0]), "crash", "the error")


@_check("script", "replays at the same time keep to their own tapes")
def _(agent: _Agent) -> None:
    def one(name: str) -> list[Any]:
        tape = [_taped(_LOOKUP, "read", name)]
        run, seen = agent.script(_LOOKUP, {"sleep": 0.1}, _LOOKUP, id=name, tape=tape)
        return [run["id"], *seen["results"], len(run["calls"])]

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(one, "abcdef"))
    _expect(found, [[name, name, name, 2] for name in "abcdef"], "the ids, results and calls")


def _outcomes(agent: _Agent) -> Iterator[tuple[str, str]]:
    has_script = None
    for needs, rule, check in _CHECKS:
        mode = agent.hello.get("mode")
        if needs in ("live", "shadow") and needs != mode:
            continue
        try:
            if needs == "script" and has_script is None:
                tools = agent.hello.get("tools", {})
                has_script = (
                    mode == "shadow" and agent.script()[1] is not None and "charge" in tools
                )
            if needs == "script" and not has_script:
                yield "skipped", rule
                continue
            check(agent)
        except _Broken as error:
            yield "FAILED", f"{rule}: {error}"
        except httpx.HTTPError as error:
            yield "FAILED", f"{rule}: no reply ({error or type(error).__name__})"
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            yield "FAILED", f"{rule}: the reply has another form ({error!r:.200})"
        else:
            yield "ok", rule
        if not agent.hello:  # nothing more is sent to what may be no agent at all
            return


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m dryrun.conformance",
        description="Test an agent against the replay protocol. It sends SHADOWLANE_TOKEN.",
    )
    parser.add_argument("url", help="the agent's own address, and not the gateway's")
    parser.add_argument("--all", action="store_true", help="a skipped check is a failure too")
    options = parser.parse_args(arguments)
    try:
        agent = _Agent(options.url, os.environ.get("SHADOWLANE_TOKEN", "").strip())
    except (httpx.InvalidURL, UnicodeError) as error:
        parser.error(str(error))
    if not options.url.startswith(("http://", "https://")):
        parser.error("write the URL like http://127.0.0.1:9002")
    counts = {"ok": 0, "FAILED": 0, "skipped": 0}
    with agent.client:
        for outcome, text in _outcomes(agent):
            counts[outcome] += 1
            print(f"{outcome:8}{text}", flush=True)
    print(", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items()))
    if counts["skipped"]:
        print(f"The skipped checks need a shadow process that serves POST {_ROUTE}.")
    return 1 if counts["FAILED"] or (options.all and counts["skipped"]) else 0


if __name__ == "__main__":
    sys.exit(main())
