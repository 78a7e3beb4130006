"""Requests that are not model calls, use a writing method, and still change nothing of the user's.

Each is known by its path and by its body or headers, since anyone may have a route of that name.
"""

import re
from collections.abc import Callable, Mapping
from typing import Literal
from urllib.parse import parse_qs

from shadow_core.wire.shapes import loads, obj

# "model": at a model's provider, so its endpoint must be known or listed.
HarmlessKind = Literal["model", "lookup", "credentials"]

# The end of the path, and sets of keys: the JSON body must have all of one set.
_BY_JSON: list[tuple[re.Pattern[str], HarmlessKind, list[set[str]]]] = [
    (re.compile(ending + r"/?\Z"), kind, [set(keys.split()) for keys in shapes.split("|")])
    for ending, kind, shapes in list[tuple[str, HarmlessKind, str]](
        [
            ("/rerank", "model", "query documents | query texts | queries sources"),
            ("/reranking", "model", "query passages"),
            ("/rankingConfigs/[^/]+:rank", "model", "query records"),
            ("/embed", "model", "model texts | model inputs | model images"),
            ("/audio/speech", "model", "model input voice"),
            ("/tokenize", "model", "model text | model prompt | model messages"),
            ("/vector_stores/[^/]+/search", "model", "query"),
            ("/knowledgebases/[^/]+/retrieve", "lookup", "retrievalQuery"),
            ("/collections/[^/]+/points/search", "lookup", "vector"),  # Qdrant
            ("/collections/[^/]+/points/query", "lookup", "query"),
            ("/collections/[^/]+/points/(?:search|query)/batch", "lookup", "searches"),
            ("/collections/[^/]+/query", "lookup", "query_embeddings"),  # Chroma
            (r"\A/query", "lookup", "topK vector | topK id | topK sparseVector"),  # Pinecone
            ("/records/namespaces/[^/]+/search", "lookup", "query"),
            ("/v2/vectordb/entities/search", "lookup", "collectionName data"),  # Milvus
            ("/serviceAccounts/[^/]+:generateAccessToken", "credentials", "scope"),
            ("/serviceAccounts/[^/]+:generateIdToken", "credentials", "audience"),
        ]
    )
]
_TRANSCRIPTION = re.compile(r"/audio/(?:transcriptions|translations)/?\Z")
_MAX_FORM = 2**16  # bytes; a request for a token is far smaller

# These grants mint a token, and use nothing up.
_REPEATABLE_GRANTS = {
    "client_credentials",
    "urn:ietf:params:oauth:grant-type:jwt-bearer",
    "urn:ietf:params:oauth:grant-type:token-exchange",
    "urn:ibm:params:oauth:grant-type:apikey",
}
_STS_ACTIONS = {"AssumeRole", "AssumeRoleWithWebIdentity", "AssumeRoleWithSAML", "GetSessionToken"}
# Many servers revoke a refresh token when it is used, which would sign production out. Google and
# Microsoft do not. Google's library is known by its header, since its endpoint can be set.
_KEEP_REFRESH_TOKENS = {
    "oauth2.googleapis.com",
    "accounts.google.com",
    "login.microsoftonline.com",
}


def harmless_kind(
    method: str, host: str, path: str, headers: Mapping[str, str], body: Callable[[], bytes]
) -> HarmlessKind | None:
    """What kind of harmless request this is, or None if it may write."""
    if method == "PUT":  # how an EC2 instance begins to fetch its role's credentials
        asks = path == "/latest/api/token" and "x-aws-ec2-metadata-token-ttl-seconds" in headers
        return "credentials" if asks else None
    if method != "POST":
        return None
    if _TRANSCRIPTION.search(path):
        return "model" if headers.get("content-type", "").startswith("multipart/") else None
    for pattern, kind, shapes in _BY_JSON:
        if pattern.search(path) and any(keys <= obj(loads(body())).keys() for keys in shapes):
            return kind
    if path in ("", "/") or "token" in path.lower():
        return "credentials" if _asks_for_token(host, headers, body()) else None
    return None


def _asks_for_token(host: str, headers: Mapping[str, str], body: bytes) -> bool:
    if len(body) > _MAX_FORM:
        return False
    form = obj(loads(body)) or {
        name: values[0]
        for name, values in parse_qs(body.decode(errors="replace")).items()
        if len(values) == 1
    }
    if (grant := str(form.get("grant_type"))) == "refresh_token":
        return host in _KEEP_REFRESH_TOKENS or "auth/" in headers.get("x-goog-api-client", "")
    is_sts = str(form.get("Action")) in _STS_ACTIONS and form.get("Version") == "2011-06-15"
    return is_sts or grant in _REPEATABLE_GRANTS
