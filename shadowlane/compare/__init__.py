"""The diff and the gate on files of transcripts, with no server."""

PARTS = ("commands",)
