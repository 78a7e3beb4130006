"""What recording a turn costs, as a share of the CPU that the OpenAI SDK spends on the call.

Run with `python -m benchmarks.model_calls`. There is no socket, so the SDK's part is at its least.
"""

import time
from dataclasses import replace

import httpx2
import openai

import dryrun
from dryrun.runtime._recorder import Recorder, recording
from dryrun.testing import Prompt, Reply
from dryrun.testing._providers import ScriptedAnswer, plain_body, streamed_events

ROUNDS = 7
WAYS = "unrecorded", "without reuse", "recorded"
MESSAGES = [{"role": "user", "content": f"{number} " + "word " * 200} for number in range(20)]
REPLY = Reply("word " * 200, calls=[("refund", {"order": "A-1001", "amount": 12.5})])


def client_for(stream: bool) -> openai.OpenAI:
    answer = ScriptedAnswer(Prompt("openai-chat", "m", stream, "", [], [], [], {}, {}), REPLY, 1)
    chunks = streamed_events(answer) if stream else [plain_body(answer)]
    headers = {"content-type": "text/event-stream" if stream else "application/json"}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=iter(chunks))
    )
    return openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=transport))


def seconds_per_call(client: openai.OpenAI, stream: bool, way: str, calls: int) -> float:
    recorded = way != "unrecorded"
    started = time.process_time()
    for _ in range(calls):
        with recording(Recorder("run") if recorded else None) as recorder:
            if way == "without reuse":
                recorder.limits = replace(recorder.limits, max_model_bytes=1)
            reply = client.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
            if stream:
                list(reply)
        assert not recorded or recorder.run.turns[0].text == REPLY.text
    return (time.process_time() - started) / calls


def main() -> None:
    dryrun.instrument()
    for name, stream, calls in (("plain", False, 100), ("streamed", True, 10)):
        client = client_for(stream)
        rounds = [
            [seconds_per_call(client, stream, way, calls) for way in WAYS] for _ in range(ROUNDS)
        ]
        bare, without_reuse, recorded = map(min, zip(*rounds, strict=True))
        print(
            f"{name}: {bare * 1e3:.2f} ms unrecorded, {recorded * 1e3:.2f} ms recorded, "
            f"{recorded / bare:.2f} times; {without_reuse / bare:.2f} with nothing kept for reuse"
        )


if __name__ == "__main__":
    main()
