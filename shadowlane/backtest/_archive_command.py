import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shadowlane.backtest._backtest_command import Since, Until
from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile, JsonFlag

if TYPE_CHECKING:
    from shadow_store.archive import Scan
    from shadowlane.config import Config

app = typer.Typer(invoke_without_command=True)

FrozenFile = Annotated[
    Path | None, typer.Option("--from", metavar="FILE", help="A frozen window, not the archive.")
]


@app.callback()
def _archive(
    context: typer.Context,
    config: ConfigFile = DEFAULT_CONFIG,
    since: Since = None,
    until: Until = None,
    file: FrozenFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what the archive keeps, erase a conversation, or freeze a window."""
    if context.invoked_subcommand is None:
        show(config, since, until, file, as_json)
    else:  # so that an option before the subcommand is not dropped in silence
        given = {"config": config, "since": since, "until": until, "file": file, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: given}


def _config(path: Path) -> "Config":
    from shadowlane.backtest.session import offline_config

    return offline_config(path)


@app.command()
def show(
    config: ConfigFile = DEFAULT_CONFIG,
    since: Since = None,
    until: Until = None,
    file: FrozenFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Open every file, and say what is kept. Status 1 if one does not open."""
    from shadow_core import ShadowlaneError
    from shadow_store.archive import Scan, open_archive, open_frozen
    from shadowlane.backtest._notes import counted, moment
    from shadowlane.backtest.session import parse_window
    from shadowlane.cli.printing import say, show_table

    if file:
        archive = open_frozen(file, _config(config).data_dir if config.exists() else ".shadowlane")
    else:
        archive = open_archive(_config(config))
    scan, times, conversations, versions = Scan(), dict[str, float](), set(), Counter[str]()
    for each in archive.read(*parse_window(since, until), scan):
        versions[each.version] += each.id not in times
        times[each.id] = each.at
        conversations.add(each.conversation or each.id)
    if scan.problems and not scan.files:
        raise ShadowlaneError(f"cannot read {archive}: {'; '.join(scan.describe_problems())}")
    first, last = min(times.values(), default=None), max(times.values(), default=None)
    if as_json:
        about: dict[str, object] = {
            "place": str(archive),
            "captures": len(times),
            "conversations": len(conversations),
        }
        about |= {"first": first, "last": last, "versions": versions, "files": scan.files}
        about |= {"bytes": scan.size, "missed": scan.missed, "unreadable": scan.unreadable}
        print(json.dumps(about | {"problems": scan.problems}, indent=2))
    elif first is None or last is None:
        say(f"{archive} has no captures{' in that window' if since or until else ''}.")
    else:
        kept = f"{counted(len(times), 'capture')} in {counted(len(conversations), 'conversation')}"
        say(f"{archive}: {kept}")
        say(f"From {moment(first)} to {moment(last)} UTC.")
        say(f"{scan.size:,} bytes in {counted(scan.files, 'file')}; {scan.missed:,} missed.")
        show_table("primary", ["captures"], [(v, f"{n:,}") for v, n in versions.most_common()])
    _exit_on_problems(scan)


@app.command()
def erase(
    conversation: Annotated[
        str, typer.Argument(metavar="KEY", help="The conversation's key, as the client sent it.")
    ],
    config: ConfigFile = DEFAULT_CONFIG,
    cases: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Exported cases outside `cases`. May be repeated."),
    ] = None,
) -> None:
    """Erase one conversation everywhere. Status 1 if it was not found, or a place not searched."""
    import asyncio

    from shadow_core import ConfigError
    from shadow_core.config.load import parse_yaml, read_config
    from shadow_core.traffic import conversation_digest
    from shadow_store.erasing import Erasure
    from shadowlane import erasing
    from shadowlane.backtest._notes import counted
    from shadowlane.backtest._progress import tell
    from shadowlane.cli.printing import say
    from shadowlane.config import Config

    if not conversation:
        raise ConfigError("the conversation's key is empty")
    if missing := [path for path in cases or () if not path.exists()]:
        raise ConfigError(f"--cases: {missing[0]} does not exist")
    erasure = Erasure(conversation_digest(conversation), [Path("cases"), *(cases or ())])
    settings = _config(config)
    try:
        unneeded = frozenset(("gateway", "hub", "alerts", "canary", "drills", "judge"))
        settings = parse_yaml(read_config(config), str(config), Config, skip=unneeded)
    except ConfigError as error:  # such as a `redis_url` from a variable that is not set here
        erasure.failures.append(f"Redis: {error}")
    asyncio.run(erasing.erase(settings, erasure, with_redis=not erasure.failures))
    erased = sorted(+erasure.erased, key=lambda noun: noun != "capture")
    if erased:
        say(f"Erased {', '.join(counted(erasure.erased[noun], noun) for noun in erased)}.")
    elif settings.mirror.conversation == ["none"]:
        say(
            "Nothing was erased. mirror.conversation is none, so requests cannot be found by a "
            "key. They go after archive.keep and retention.max_age."
        )
    else:
        say(
            "Nothing was found under that key. Give it as the client sent it, in the place that "
            "`doctor` names."
        )
    say("Out of reach:")
    for place in erasing.out_of_reach(settings):
        say(f"  {place}")
    for failure in erasure.failures:
        tell(f"not erased: {failure}")
    raise typer.Exit(bool(erasure.failures) or not erased)


@app.command()
def freeze(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    config: ConfigFile = DEFAULT_CONFIG,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write a window to one encrypted file, for `backtest --from`."""
    from shadow_core import ConfigError
    from shadow_store.archive import Scan, open_archive
    from shadow_store.archive.places import is_frozen
    from shadowlane.backtest._notes import counted
    from shadowlane.backtest.session import parse_window
    from shadowlane.cli.printing import say

    if path.exists() and not is_frozen(path) and path.stat().st_size:
        raise ConfigError(f"{path} exists and is not a frozen window: name another file")
    scan = Scan()
    frozen = open_archive(_config(config)).freeze(path, *parse_window(since, until), scan)
    say(f"Froze {counted(frozen, 'capture')} in {path}. It opens with the archive's key.")
    _exit_on_problems(scan)


def _exit_on_problems(scan: "Scan") -> None:
    from shadowlane.backtest._progress import tell

    for problem in scan.describe_problems():
        tell(f"not read: {problem}")
    if scan.problems:
        raise typer.Exit(1)
