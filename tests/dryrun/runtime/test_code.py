"""What changes a tool's fingerprint, and what must not."""

import importlib
import itertools
import json
import os
import subprocess
import sys

import pytest

from dryrun.runtime._code import ToolCode

PROJECT = {
    "shop/__init__.py": "",
    "shop/settings.py": """
import os
from dataclasses import dataclass

CENTS = 100
URL = os.environ.get("SHOP_URL", "http://shop")
API_KEY = "correct horse"
CONFIG = {"model": "large", "fee": 3}
PROMPT = "Be careful."

@dataclass
class Settings:
    model: str = "gpt-4o"
    limit: int = 500
    tone: str = "dry"
    floor: int = 0

settings = Settings(tone="warm", floor=11)
""",
    "shop/money.py": """
from .settings import CENTS

def to_cents(amount):
    cents = round(amount * CENTS)
    return cents

def unrelated():
    return "unrelated"
""",
    "shop/late.py": "def audit(amount):\n    return amount > 7000\n",
    "shop/bank.py": """
class Base:
    def sign(self, body):
        return {"signed": body}

class Bank(Base):
    def __init__(self, currency, greeting):
        self.currency = currency
        self.greeting = greeting + "!"
        self.retries = 2

    def pay(self, cents):
        return self.sign([cents, self.currency, self.retries])

    def close(self):
        return "closed"

class Mailer:
    def __init__(self, sender):
        self.sender = sender

    def deliver(self, text):
        return "delivered", self.sender
""",
    "shop/tools.py": '''
import functools
import dryrun
from shop import money, settings as config
from shop.bank import Bank, Mailer
from shop.settings import CONFIG, PROMPT, settings

bank = Bank("EUR", greeting="hello")
CACHE = {}
FEES = {}
FEES["eu"] = 21
pool = None

def start():
    global pool
    pool = dict(size=41)

app, SHARED = type("App", (), {})(), {}

def lifespan(app):
    app.state.margin = 61
    app.state.chat = "Be kind."
    SHARED["vat"] = 62
    SHARED["agent"] = "Be fair."
    app.state.mailer = Mailer(sender="shop@")

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) or "nothing"
    return wrapper

class Framework:
    pass

agent = type("Agent", (), {"tool": staticmethod(lambda f: f), "prompt": PROMPT})

@agent.tool
@dryrun.write(simulate=lambda: "simulated")
@logged
def refund(amount, deps, tip=5):
    """Pay it back."""
    from shop.late import audit
    # The bank wants cents.
    CACHE[amount] = config.URL, config.API_KEY, FEES["eu"], pool
    CACHE[tip] = app.state.margin, SHARED["vat"]
    if audit(amount) or not settings.floor < amount < settings.limit:
        deps.mailer.deliver("large")
    return bank.pay(money.to_cents(amount + tip) - CONFIG["fee"])

def make_credit(user, rate):
    bonus = 17
    unused = 18
    def credit(amount):
        return user, amount * rate + bonus
    return credit

class Desk:
    def __init__(self, share, prompt):
        self.share, self.note = share, None
        self.prompt = prompt

    def cancel(self, amount):
        return self._keep(amount)

    def _keep(self, amount):
        def little():
            return 1
        def much():
            return 2
        return amount * self.share + little()

    def chat(self):
        return self.prompt, "chat"

def scaled(factor, amount):
    return factor * amount

def handle(name):
    return make_credit(name, 1.5)

TOOLS = {
    "refund": refund,
    "credit": handle("ann"),
    "cancel": Desk(0.25, "Be brief.").cancel,
    "scaled": functools.partial(scaled, 9),
}
''',
}
_folders = itertools.count()


def write(folder, *changes):
    files = dict(PROJECT)
    for old, new in changes:
        assert any(old in text for text in files.values()), old
        files = {name: text.replace(old, new) for name, text in files.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def load(tmp_path, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]

    def load(*changes):
        forget()
        monkeypatch.syspath_prepend(write(tmp_path / str(next(_folders)), *changes))
        code = ToolCode()
        for name, tool in importlib.import_module("shop.tools").TOOLS.items():
            code.note(name, tool)
        code.start("shop.tools")
        assert len(code.sources) == 4
        return code

    yield load
    forget()


@pytest.mark.parametrize(
    ("tool", "old", "new"),
    [
        ("refund", "amount + tip", "amount - tip"),
        ("refund", "tip=5", "tip=6"),
        ("refund", "CENTS = 100", "CENTS = 1"),
        ("refund", "round(", "int("),
        ("refund", "7000", "70"),
        ("refund", '"signed"', '"unsigned"'),
        ("refund", '"EUR"', '"USD"'),
        ("refund", "retries = 2", "retries = 3"),
        ("refund", '"nothing"', '"none"'),
        ("refund", '"fee": 3', '"fee": 4'),
        ("refund", "int = 500", "int = 5000"),
        ("refund", "floor=11", "floor=12"),
        ("refund", "= 21", "= 22"),
        ("refund", "size=41", "size=42"),
        ("refund", "SHOP_URL", "OTHER_URL"),
        ("refund", "correct horse", "battery staple"),
        ("refund", '"delivered"', '"lost"'),
        ("refund", "= 61", "= 6100"),
        ("refund", "= 62", "= 6200"),
        ("refund", "shop@", "boss@"),
        ("credit", "bonus = 17", "bonus = 170"),
        ("credit", "1.5", "15"),
        ("cancel", "amount * self.share", "amount / self.share"),
        ("cancel", "+ little()", "+ much()"),
        ("cancel", "0.25", "0.5"),
        ("scaled", "scaled, 9", "scaled, 90"),
    ],
)
@pytest.mark.slow
def test_a_change_in_what_a_tool_reaches_changes_that_tool_alone(load, tool, old, new):
    before, after = load().fingerprints, load((old, new)).fingerprints
    assert [name for name in before if before[name] != after[name]] == [tool]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Pay it back.", "Refund an order."),
        ("# The bank wants cents.", "\n\n    # Cents!\n"),
        ("(amount + tip)", "(\n        amount+tip,\n    )"),
        ("import functools", "import functools, json\n\nVERSION = 2"),
        ("to_cents", "in_cents"),
        (
            "    cents = round(amount * CENTS)\n    return cents",
            "    n = round(amount * CENTS)\n    return n",
        ),
        ("from .settings import CENTS", "CENTS = 100"),
        ('"unrelated"', '"other"'),
        ('"closed"', '"shut"'),
        ('"hello"', '"hi"'),
        ('"simulated"', '"ok"'),
        ("Be careful.", "Be generous."),
        ("Be kind.", "Be curt."),
        ("Be fair.", "Be firm."),
        ("Be brief.", "Be long."),
        ('"chat"', '"talk"'),
        ('"model": "large"', '"model": "small"'),
        ("gpt-4o", "gpt-4o-mini"),
        ('"warm"', '"cold"'),
        ("unused = 18", "unused = 19"),
        ('"ann"', '"bob"'),
        (
            "def handle(name):\n    return make_credit(name,",
            "def handle(who):\n    return make_credit(who,",
        ),
    ],
)
@pytest.mark.slow
def test_a_change_outside_the_tools_changes_no_fingerprint(load, old, new):
    assert load().fingerprints == load((old, new)).fingerprints


def test_processes_agree_whatever_their_mode_seed_environment_and_state(tmp_path):
    script = """
import json, sys
from dryrun.runtime._code import tool_code
from shop import tools
if sys.argv[1] == "shadow":
    import shop.late
    tools.CACHE[1] = tools.start()
tool_code.start("shop.tools")
print(json.dumps(tool_code.fingerprints))
"""
    found = []
    for seed, mode in enumerate(("live", "shadow")):
        given = {"SHADOWLANE_MODE": mode, "PYTHONHASHSEED": str(seed), "SHOP_URL": mode}
        folder = write(tmp_path / mode)
        command = [sys.executable, "-c", script, mode]
        found.append(
            json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | given))
        )
    assert found[0] == found[1]
    assert list(found[0]) == ["refund"]


@pytest.mark.parametrize(
    "line",
    [
        'PASSWORD = "hunter2"',
        'client = dict(api_key="hunter2")',
        'headers = {"Authorization": "Basic hunter2"}',
        'key = os.environ.get("DB_PASSWORD", "hunter2")',
        'url = "postgres://shop:hunter2@db/shop"',
        'url = "https://maps/find?key=hunter2&q=1"',
        'smtp.login("shop", "hunter2")',
        'ok = token == "hunter2"',
        'value = "hunter2A9fK3mQ7x"',
        "pass  # the password is hunter2",
    ],
)
def test_the_source_for_a_diff_holds_no_secret(load, line):
    code = load(("    return factor * amount", f"    {line}\n    return factor * amount"))
    everything = json.dumps(code.sources)
    assert "hunter2" not in everything
    assert "correct horse" not in everything
    assert "CENTS = 100" in code.sources[code.fingerprints["refund"]]


def test_a_tool_made_for_each_request_is_worked_out_once_from_the_source_it_started_with(load):
    code = load()
    tools = sys.modules["shop.tools"]
    with open(tools.__file__, "w") as file:
        file.write("# edited while the process runs\n")
    for user in ("ann", "bob"):
        code.note("late", tools.make_credit(user, 1.5))
    assert len(code._pending) == 1
    code.settle()
    assert code.fingerprints["late"] == code.fingerprints["credit"]


def test_a_job_named_by_text_is_found_without_importing_it(load):
    code = load()
    code.note("job", "shop.late.audit")
    code.note("elsewhere", "nowhere.task")
    code.note("library", json.dumps)
    code.settle()
    assert "7000" in code.sources[code.fingerprints["job"]]
    assert "shop.late" not in sys.modules
    assert not {"elsewhere", "library"} & code.fingerprints.keys()


def test_a_function_without_source_goes_by_its_bytecode():
    code = ToolCode()
    for name, factor in (("one", 1), ("same", 1), ("other", 100)):
        exec(compile(f"def pay(amount): return amount * {factor}", f"<{name}>", "exec"), made := {})
        code.note(name, made["pay"])
    code.settle()
    assert code.fingerprints["one"] == code.fingerprints["same"] != code.fingerprints["other"]


def test_the_build_counts_json_prompts_and_not_the_spelling_of_a_path(tmp_path):
    folder = write(tmp_path / "app")
    (folder / "serve.py").write_text(
        "import shop.tools\nfrom dryrun.runtime._fingerprint import fingerprint\n"
        "print(fingerprint('__main__'))"
    )
    (tmp_path / "link").symlink_to(folder)

    def build(script="serve.py"):
        return subprocess.check_output([sys.executable, script], cwd=folder)

    (folder / "shop/prompts.json").write_text('{"system": "Be careful."}')
    first = build()
    (folder / "shop/orders.json").write_text('{"1": "written as it runs"}')
    assert build("../link/../app/serve.py") == first
    (folder / "shop/prompts.json").write_text('{"system": "Be generous."}')
    assert build() != first
