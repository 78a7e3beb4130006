"""The name under which rq finds every job. It is stored with each queued job, so it cannot move."""

import pkgutil


def perform(name: str, payload: dict[str, object]) -> None:
    # By name, because the runner belongs to the package above, whose `jobs` role alone calls this.
    pkgutil.resolve_name("shadowlane.jobs.runner:perform")(name, payload)
