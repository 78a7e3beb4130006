"""Requests that use POST, and are known to be a search or a query.

Each is known by its own structure, or from the list below. A word such as `search` in a path is
not enough, since `POST /search` may as well save one.
"""

import json
import re
from typing import Any
from urllib.parse import urlsplit

_ANY = ".*"
_NAME = "[^/]+"
_NO_DOCUMENT = "(?<!/_doc)(?<!/_create)(?<!/_update)"  # after these comes a document's id
# The host, the end of the path, and sets of keys between bars: the JSON body must have all of one.
_LISTED = [
    # Elasticsearch and OpenSearch
    (_ANY, _NO_DOCUMENT + "/_(m?search(/template)?|search/scroll|count|mget|field_caps)", ""),
    (_ANY, f"/{_NAME}/_find", "selector"),  # CouchDB
    (_ANY, f"/indexes/{_NAME}/search", "q | vector | filter"),  # Meilisearch
    (_ANY, "/multi-search", "queries"),
    (_ANY, "/multi_search", "searches"),  # Typesense
    (_ANY, f"/1/indexes/{_NAME}/(query|queries)", "query | params | requests"),  # Algolia
    (_ANY, f"/collections/{_NAME}/points/(scroll|count|recommend)", ""),  # Qdrant
    (_ANY, f"/databases/{_NAME}/collections/{_NAME}/get", "include"),  # Chroma
    (_ANY, "/v2/vectordb/entities/(query|get|hybrid_search)", "collectionName"),  # Milvus
    (_ANY, "/rest/api/(2|3|latest)/search(/jql)?", "jql"),  # Jira
    (r".+\.search\.windows\.net", r"/docs/search(\.post\.search)?", ""),
    (r"api\.tavily\.com", r"\A/(search|extract)", ""),
    (r"api\.exa\.ai", r"\A/(search|contents|findSimilar)", ""),
    (r"google\.serper\.dev", r"\A/(search|news|images|places|scholar)", ""),
    (r"api\.notion\.com", rf"\A/v1/(search|(databases|data_sources)/{_NAME}/query)", ""),
    (r"api\.hubapi\.com", rf"\A/crm/v3/objects/{_NAME}/(search|batch/read)", ""),
    (r"api(\.\w+)?\.intercom\.io", r"\A/(contacts|conversations|tickets)/search", ""),
    (r"api\.mem0\.ai", r"\A/v\d/memories/search", ""),
    (r"firestore\.googleapis\.com", ":(runQuery|runAggregationQuery)", ""),
    (r"places\.googleapis\.com", "/places:search(Text|Nearby)", ""),
    (r"www\.googleapis\.com", r"\A/calendar/v3/freeBusy", ""),
    (r"(.+-)?aiplatform\.googleapis\.com", "(:retrieveContexts|/memories:retrieve)", ""),
    (r"(.+-)?discoveryengine\.googleapis\.com", f"/servingConfigs/{_NAME}:search", ""),
]  # fmt: skip

_GRAPHQL_KEYS = {"query", "variables", "operationName", "extensions"}
_GRAPHQL_TOKEN = re.compile(
    r'''#[^\r\n]*|"""(?:\\"""|(?!""").)*+"""|"(?:\\.|[^"\\\r\n])*+"|\.\.\.|\w+|[^\s,\ufeff]''',
    re.DOTALL,
)
_GRAPHQL_NAME = re.compile(r"[A-Za-z_]\w*")
_READING_DEFINITIONS = ("query", "subscription", "fragment", "{")
# Of both protocols for GraphQL over WebSockets, the messages that carry no operation.
_GRAPHQL_CONTROL = ("connection_init", "connection_terminate", "ping", "pong")


def is_known_query(url: str, body: object) -> bool:
    """Of a POST. A body that is a stream or a file is not read, and counts as empty."""
    parts, sent = urlsplit(url), _parsed(body)
    for host, path, shapes in _LISTED:
        is_it = re.fullmatch(host, parts.hostname or "") and re.search(rf"{path}/?$", parts.path)
        if is_it and any({*keys.split()} <= _fields(sent).keys() for keys in shapes.split("|")):
            return True
    # Some servers take the operation from the URL, whatever the body says.
    if re.search("(^|&)query=", parts.query):
        return False
    batch = sent if isinstance(sent, list) else [sent]
    return bool(batch) and all(map(_is_graphql_query, batch))


def is_known_message(message: object) -> bool:
    """Of a WebSocket: a GraphQL query or subscription, or what opens and ends one."""
    event = _fields(_parsed(message))
    kind = event.get("type")
    if kind in ("subscribe", "start"):
        return _is_graphql_query(event.get("payload"))
    if kind == "complete":
        return event.keys() == {"type", "id"}
    return kind in _GRAPHQL_CONTROL and event.keys() <= {"type", "payload"}


def _parsed(body: object) -> Any:
    try:
        return json.loads(body) if isinstance(body, str | bytes | bytearray) else None
    except (ValueError, RecursionError):
        return None


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_graphql_query(request: Any) -> bool:
    text = _fields(request).get("query")
    return isinstance(text, str) and request.keys() <= _GRAPHQL_KEYS and _only_reads(text)


def _only_reads(document: str) -> bool:
    """Whether it is a GraphQL document, none of whose operations is a mutation."""
    braces = brackets = definitions = 0
    begins = True
    for token in _GRAPHQL_TOKEN.findall(document):
        if token[0] == "#":
            continue
        if begins and token not in _READING_DEFINITIONS:
            return False
        begins = False
        if token in ("(", ")"):
            brackets += 1 if token == "(" else -1
        elif brackets:  # arguments and variables, which may hold any value
            continue
        elif token in ("{", "}"):
            braces += 1 if token == "{" else -1
            begins = braces == 0
            definitions += begins
        elif token not in (":", "@", "...") and not _GRAPHQL_NAME.fullmatch(token):
            return False
        if braces < 0 or brackets < 0:
            return False
    return begins and definitions > 0
