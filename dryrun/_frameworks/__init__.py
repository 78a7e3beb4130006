"""Covers agent frameworks, so that their tools, handoffs and memory pass through dryrun."""


def install() -> None:
    """Cover each framework that is imported, now or later."""


def covered() -> list[str]:
    """The frameworks in use, with their versions."""
    return []
