"""The command line, hub, console and demo. Its interface is commands and routes."""

__all__: list[str] = []
