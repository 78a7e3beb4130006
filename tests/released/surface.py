"""Lists the names that docs/api.md promises. `python -m tests.released.surface` pins them."""

import importlib
import inspect
from pathlib import Path

import typer.main

from shadow_core.config.load import _models_in
from shadowlane.cli import build_app
from shadowlane.config import Config
from shadowlane.hub.app import create_app
from shadowlane.jobs.runner import JOBS
from tests.deployment.test_dashboards import DOCUMENTED

PINNED = Path(__file__).with_name("surface.txt")
PACKAGES = "dryrun dryrun.testing shadow_core"
AGENT = {"url": "http://127.0.0.1:1"}


def exports():
    for package in PACKAGES.split():
        module = importlib.import_module(package)
        for name in getattr(module, "__all__", ()):
            yield from _members(f"{package}.{name}", getattr(module, name))


def _members(name, value):
    yield f"export {name}"
    if callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException)):
        for position, each in enumerate(inspect.signature(value).parameters.values()):
            place = "" if each.kind is each.KEYWORD_ONLY else f" at {position}"
            yield f"argument {name} {each.name}{place}"
    if not inspect.isroutine(value):
        for member, inner in inspect.getmembers(value):
            own = getattr(inner, "__module__", None) or ""
            if member[0] != "_" and (own.startswith("dryrun") or isinstance(inner, property)):
                is_function = inspect.isroutine(inner)
                yield from (
                    _members(f"{name}.{member}", inner)
                    if is_function
                    else [f"export {name}.{member}"]
                )


def commands(command=None, name="shadowlane"):
    command = command or typer.main.get_command(build_app())
    yield f"command {name}"
    for parameter in command.params:
        yield from (f"flag {name} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def routes():
    paths = create_app(Config(name="a", primary=AGENT, candidate=AGENT)).openapi()["paths"]
    for path, operations in paths.items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} {each['name']}" for each in operation.get("parameters", []))


def config_keys(model=Config, prefix=""):
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        yield f"config {key}"
        for inner in _models_in(field.annotation):
            yield from config_keys(inner, f"{key}.")


def surface():
    importlib.import_module("shadowlane.jobs.runner")
    return {
        *exports(),
        *commands(),
        *routes(),
        *config_keys(),
        # The dashboards' tests hold this list to what a hub and a gateway really export.
        *(f"metric {name}" for name in DOCUMENTED),
        *(f"job {name}" for name in JOBS),  # a queued job outlives the release that queued it
    }


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
