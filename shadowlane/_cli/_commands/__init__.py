"""One module per command. Each imports what it needs inside the command, to start fast."""
