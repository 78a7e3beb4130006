import gzip

import pytest
from hypothesis import given, strategies as st

from shadow_core import ConfigError
from shadow_core.config.load import SERVICE_KEYS, parse_yaml
from shadow_core.config.policy import Policy
from shadowlane.config import Config, load_config

MINIMAL = """\
name: support
primary: {url: "http://127.0.0.1:9001"}
candidate: {url: "http://127.0.0.1:9002"}
"""


def parse(text):
    return parse_yaml(text, "shadowlane.yaml", Config)


def test_three_keys_are_enough():
    config = parse(MINIMAL)
    assert (config.control, config.redis_url, config.hub.listen) == (None, None, "127.0.0.1:8090")


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("mirror:\n  sampel: 1", "line 5: mirror.sampel: unknown key; did you mean `sample`?"),
        ("gatway: {}", "line 4: gatway: unknown key; did you mean `gateway`?"),
        ("tools:\n  get: {kind: raed}", "line 5: tools.get.kind: 'raed' is not allowed; did you"),
        ("tools:\n  get: {critcal: true}", "did you mean `critical`?"),
        ("mirror: {sample: 25}", "line 4: mirror.sample: a share is from 0 to 1"),
        ("worker:\n  deadline: soon", "line 5: worker.deadline: 'soon' is not a duration"),
        ("control: {url: localhost:9003}", "control.url: this is not an http(s) URL"),
        ("control: http://localhost", "control: expected keys and values, such as `url: ...`"),
        ("hub: {listen: 8090}", "hub.listen: '8090' is not HOST:PORT"),
        ("name: other", "line 4: name: already set on line 1"),
        ("hub:\n\tlisten: x", "line 5: bad YAML"),
        ("redis_url: ${NOT_SET_ANYWHERE}", "line 4: redis_url: the environment variable NOT_SET"),
        ("redact: {patterns: ['(']}", "redact.patterns[0]: '(' is not a regular expression"),
        ("hub:\n\u00a0\u00a0listen: x", "line 5: replace the no-break spaces"),
        (
            "control: {command: 'uvicorn\u00a0a:app'}",
            "control.command: replace the no-break spaces",
        ),
        ("archive:\n  # keep: 7d", "line 4: archive: write `archive: {keep: 7d}` to keep captures"),
        ("hub: !!python/object:os.system x", "line 4: bad YAML"),
    ],
)
def test_an_error_names_the_key_the_line_and_the_fix(added, message):
    with pytest.raises(ConfigError) as raised:
        parse(MINIMAL + added)
    assert message in str(raised.value)


def test_variables_are_expanded_as_text_not_as_yaml(monkeypatch):
    monkeypatch.setenv("KEY", "a: b # c")
    monkeypatch.setenv("WORKERS", "7")
    config = parse(
        MINIMAL
        + "control: {url: 'http://${HOST:-localhost}', headers: {a: '${KEY}', b: '$${KEY}'}}\n"
        + "worker:\n  concurrency: ${WORKERS}\n# ${ONLY_IN_A_COMMENT}"
    )
    assert config.control.url == "http://localhost"
    assert config.control.headers == {"a": "a: b # c", "b": "${KEY}"}
    assert config.worker.concurrency == 7


def test_durations_sizes_and_shares_take_units():
    config = parse(MINIMAL + "worker: {max_age: 1h30m}\nmirror: {sample: 25%, max_body: 2MiB}")
    assert (config.worker.max_age, config.mirror.sample) == (5400, 0.25)
    assert config.mirror.max_body == 2 * 2**20


def test_anchors_and_merges_work():
    config = parse(MINIMAL + "tools:\n  a: &w {kind: write, critical: true}\n  b: {<<: *w}")
    assert config.tools["b"].critical


@pytest.mark.parametrize(
    "saved",
    [
        MINIMAL.encode("utf-8-sig"),
        MINIMAL.replace("\n", "\r\n\r\n").encode(),
        MINIMAL.encode("utf-16"),
        gzip.compress(MINIMAL.encode(), mtime=0),
    ],
    ids=["bom", "crlf", "utf-16", "gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "c.yaml").write_bytes(saved)
    assert load_config(tmp_path / "c.yaml") == parse(MINIMAL)


@given(st.lists(st.sampled_from([*"[]{}:,-&*!|>'\"#\n a1", "<<", "tools", "hub", "\0", "!!int"])))
def test_any_text_gives_a_config_or_an_error_with_its_place(pieces):
    try:
        assert parse(MINIMAL + "".join(pieces)).primary.url
    except ConfigError as error:
        assert str(error).startswith("shadowlane.yaml")


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32-be"])
def test_wide_text_without_a_byte_order_mark_reads_the_same(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes(MINIMAL.encode(encoding))
    assert load_config(tmp_path / "c.yaml") == parse(MINIMAL)


def test_a_reader_of_part_of_the_config_knows_every_other_key():
    assert set(Config.model_fields) - set(Policy.model_fields) == SERVICE_KEYS
