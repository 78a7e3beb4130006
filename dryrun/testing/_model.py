"""A scripted model on loopback, behind the providers' real SDKs."""

import contextlib
import re
import socket
import threading
from collections import deque
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from dryrun.integrations.models._scripted_ports import announced
from dryrun.testing._providers import ScriptedAnswer, error_body, plain_body, streamed_events
from dryrun.testing._script import Prompt, Reply, read_prompt
from shadow_core.wire import model_call

Step = Reply | str | Callable[[Prompt], Reply | str]


class ScriptedModel:
    """Serves OpenAI chat, OpenAI Responses, Anthropic and Gemini, plain and streamed.

    A request is answered by the first `when` pattern that it matches, else by the next of
    `replies`, else by `default`. Each may be a Reply, a text, or a function of the Prompt. With
    none left the request gets a 400, and leaving the `with` block raises AssertionError.
    """

    def __init__(self, *replies: Step, default: Step | None = None, port: int = 0) -> None:
        self.prompts: list[Prompt] = []
        self._replies = deque(replies)
        self._default = default
        self._patterns: list[tuple[re.Pattern[str], deque[Step]]] = []
        self._problems: list[str] = []
        self._lock = threading.Lock()
        self._server = _ModelServer(self, port)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def url(self) -> str:
        """The base URL for the Anthropic and Gemini SDKs. OpenAI's wants `/v1` after it."""
        return f"http://127.0.0.1:{self._server.server_address[1]}"

    @property
    def environ(self) -> dict[str, str]:
        """Variables that point all three SDKs here."""
        keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY")
        return dict.fromkeys(keys, "scripted") | {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
        }

    @property
    def calls(self) -> int:
        return len(self.prompts)

    def then(self, *replies: Step) -> Self:
        """Add replies to give in order."""
        with self._lock:
            self._replies.extend(replies)
        return self

    def when(self, pattern: str | re.Pattern[str], reply: Step, *later: Step) -> Self:
        """Answer requests whose last message has this pattern. The last reply repeats."""
        with self._lock:
            self._patterns.append((re.compile(pattern), deque((reply, *later))))
        return self

    def close(self) -> None:
        """Stop serving, and raise if a request went unanswered: an agent may have hidden that."""
        self._server.stop()
        problems, self._problems = self._problems, []
        if problems:
            more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            raise AssertionError(problems[0] + more)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, prompt: Prompt) -> ScriptedAnswer:
        with self._lock:
            self.prompts.append(prompt)
            number = self.calls
            step = self._next_step(prompt)
        if step is None:
            problem = f"the script ran out at call {number}, which ends with {prompt.last[:200]!r}"
            return ScriptedAnswer(prompt, self._refusal(problem), number)
        try:
            reply = step(prompt) if callable(step) else step
            if not isinstance(reply, Reply | str):
                raise TypeError(f"a reply is a Reply or a str, not {reply!r}")
            return ScriptedAnswer(prompt, Reply(reply) if isinstance(reply, str) else reply, number)
        except Exception as error:
            problem = f"the script failed at call {number}: {error!r}"
            return ScriptedAnswer(prompt, self._refusal(problem), number)

    def _next_step(self, prompt: Prompt) -> Step | None:
        for pattern, steps in self._patterns:
            if pattern.search(prompt.last):
                return steps.popleft() if len(steps) > 1 else steps[0]
        return self._replies.popleft() if self._replies else self._default

    def _refusal(self, problem: str) -> Reply:
        self._problems.append(f"ScriptedModel: {problem}")
        return Reply(self._problems[-1], status=400)  # no SDK retries a 400


class _ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: ScriptedModel, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.model = model
        self.stopped = threading.Event()
        self.connections: set[socket.socket] = set()
        self._announcement = contextlib.ExitStack()
        self._announcement.enter_context(announced(self.server_address[1]))

    def stop(self) -> None:
        self._announcement.close()
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _ModelServer

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(ConnectionError):  # a client may leave in mid-stream
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length") or 0))
        call = model_call("POST", self.path, sent)
        if call is None or not call.is_turn or call.api in ("bedrock", "ollama"):
            self._refuse(404, f"POST {self.path} is not a model call that ScriptedModel serves")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            prompt = read_prompt(call.api, call.model or "", call.stream, call.body, headers)
        except (AttributeError, KeyError, TypeError) as error:
            self._refuse(400, f"the request to {self.path} is malformed: {error!r}")
            return
        answer = self.server.model._answer(prompt)
        reply = answer.reply
        self.server.stopped.wait(reply.delay)
        if reply.status >= 400:
            message = reply.text or f"scripted {reply.status}"
            wait = {"retry-after-ms": f"{reply.retry_after * 1000:g}"}
            wait["retry-after"] = str(round(reply.retry_after))
            self._send(reply.status, error_body(prompt.api, reply.status, message), wait)
        elif prompt.stream:
            self._stream(_truncated(streamed_events(answer), reply), reply.pace)
        else:
            self._send(reply.status, b"".join(_truncated([plain_body(answer)], reply)), {})

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, error_body(None, status, message), {})

    def _send(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, events: list[bytes], pace: float) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
            if pace:
                self.server.stopped.wait(pace)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Keep a test's output clean."""


def _truncated(pieces: list[bytes], reply: Reply) -> list[bytes]:
    if reply.truncate != "body":
        return pieces
    middle = len(pieces) // 2
    return [*pieces[:middle], pieces[middle][: len(pieces[middle]) // 2]]
