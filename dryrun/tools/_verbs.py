"""What a remote method's name says that it does."""

import re
from typing import Literal

_READS = frozenset(
    """
    get list search query find lookup describe read count exists scroll retrieve recommend watch
    health ping reflection
    """.split()  # noqa: SIM905
)
# These usually only compute, so a declared read is taken at its word.
_LIKELY_READS = frozenset(
    """
    fetch check has is can show view select filter match scan browse discover download inspect
    peek head stat stats status info version metadata echo say explain preview estimate quote
    calculate compute convert evaluate validate verify predict infer model embed encode decode
    tokenize rank rerank score classify detect analyze recognize translate summarize suggest
    aggregate facet hybrid subscribe
    """.split()  # noqa: SIM905
)
_WRITES = frozenset(
    """
    create update upsert insert delete remove drop set put post add append write save send publish
    commit mutate modify patch edit clear reset purge truncate move rename import upload overwrite
    cancel refund charge pay transfer submit place book reserve approve reject start stop restart
    enqueue push pull ack acknowledge signal terminate lock acquire increment apply assign close
    buy sell ship notify register grant revoke debit withdraw deposit deploy
    """.split()  # noqa: SIM905
)
_QUALIFIERS = frozenset({"batch", "bulk", "multi", "stream", "streaming", "server", "run"})


def kind_of_name(name: str) -> Literal["read", "likely read", "write", "unknown"]:
    """By the verbs of a name such as GetOrCreate or cancel_order."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    words = [word for word in map(str.lower, words) if word not in _QUALIFIERS]
    verbs = {word for i, word in enumerate(words) if i == 0 or words[i - 1] in ("or", "and")}
    if verbs and verbs <= _READS:
        return "read"
    if verbs and verbs <= _READS | _LIKELY_READS:
        return "likely read"
    return "unknown" if _WRITES.isdisjoint(words) else "write"
