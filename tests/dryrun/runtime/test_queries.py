"""Which POSTs and WebSocket messages are known to change nothing."""

import json
import random

import pytest

from dryrun.safety.queries import is_known_message, is_known_query

READS = [
    "{ price }",
    'query Q($id: ID = "}", $o: In = {a: [1]}) @cached { a: b(id: $id) { ...F ... on X { y } } }',
    '# mutation { pay }\nquery mutation { mutation(note: """) } \\""" mutation {""") }',
    "fragment F on Order { id }",
]
WRITES = [
    "mutation { pay }",
    'mutation query($a: S = "query {") { pay(a: $a) }',
    "\ufeffmutation{a}",
]


def known(url, body):
    return is_known_query(url, json.dumps(body).encode())


def test_a_graphql_document_is_a_query_unless_it_holds_a_mutation():
    chance = random.Random(1)
    for _ in range(300):
        parts = chance.choices(READS * 2 + WRITES, k=chance.randint(1, 4))
        request = {"query": chance.choice(["\n", " ", ",", ""]).join(parts), "variables": {}}
        only_reads = set(parts).isdisjoint(WRITES)
        assert known("http://shop/api", request) == only_reads, request
        assert known("http://shop/api", [{"query": READS[0]}, request]) == only_reads
        assert is_known_message(json.dumps({"type": "start", "payload": request})) == only_reads


@pytest.mark.parametrize(
    ("url", "body", "passes"),
    [
        ("http://es:9200/orders/_search?size=1", {"query": {"match_all": {}}}, True),
        ("http://es:9200/orders/_doc/_search", {"a": 1}, False),
        ("http://es:9200/orders/_delete_by_query", {"query": {}}, False),
        ("https://api.tavily.com/search", {"query": "shoes"}, True),
        ("https://api.tavily.com.shop.test/search", {"query": "shoes"}, False),
        ("http://shop/search", {"query": "query the shoes"}, False),
        ("http://shop/query", {"query": "DELETE FROM orders"}, False),
        ("http://shop/orders/delete", {"query": '{status: "old"}'}, False),
        ("http://shop/saved", {"query": "{ price }", "name": "mine"}, False),
        ("http://shop/graphql?query=mutation{pay}", {"query": "{ price }"}, False),
        ("http://shop/graphql", {"extensions": {"persistedQuery": {}}}, False),
        ("http://shop/graphql", {"query": "{ price"}, False),
        ("http://shop/graphql", [], False),
    ],
)
def test_a_post_is_known_by_the_list_or_its_structure_and_never_by_a_word(url, body, passes):
    assert known(url, body) == passes


@pytest.mark.parametrize("message", ['{"method": "get_price"}', "price", b"\xff", '{"type": []}'])
def test_a_message_that_only_sounds_like_a_question_is_unknown(message):
    assert not is_known_message(message)
