"""Real English for the benchmarks: the paragraphs of Python's own manual, each once."""

import random
from pydoc_data.topics import topics

_ALL = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
_PARAGRAPHS = sorted({each for each in _ALL if len(each) > 120})
random.Random(0).shuffle(_PARAGRAPHS)
_TEXT = "\n".join(_PARAGRAPHS)

PROMPT = _TEXT[:28_000]
# Nothing is shared with the prompt, or a capture would shrink more than a real one.
PASSAGES = [_TEXT[start : start + 1000] for start in range(len(PROMPT), len(_TEXT) - 1000, 1000)]
