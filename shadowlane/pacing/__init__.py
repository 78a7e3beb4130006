"""`mirror.sample: auto`, which replays only what the verdict needs, and what a `wait` will cost."""

PARTS = ("worker",)
