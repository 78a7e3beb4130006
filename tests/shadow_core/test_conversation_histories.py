"""Model requests with no key are counted by conversation, from their own messages."""

import json

import pytest

from shadow_core.conversation_histories import Histories
from shadow_core.wire import model_call


def said(role, text):
    return {"role": role, "content": text}


def turns(opening, name, system="Be brief."):
    """One customer's three requests."""
    history = [*opening]
    for turn in range(3):
        yield [said("system", system.format(name=name, turn=turn)), *history]
        history += [said("assistant", f"Answer {turn} to {name}"), said("user", "Yes")]


def keys_of(customers):
    """Their turns are interleaved, as in real traffic."""
    histories, keys = Histories(), [set() for _ in customers]
    for requests in zip(*customers, strict=True):
        for own, messages in zip(keys, requests, strict=True):
            own.add(histories.conversation(chat(messages)))
    return keys


def chat(messages, path="/v1/chat/completions", field="messages"):
    body = {"model": "m", "max_tokens": 9, field: messages}
    return model_call("POST", path, json.dumps(body).encode())


@pytest.mark.parametrize("system", ["Be brief.", "It is {turn} o'clock."])
def test_each_customer_counts_once(system):
    keys = keys_of([turns([said("user", f"Order {n}?")], n, system) for n in range(30)])
    assert [len(own) for own in keys] == [1] * 30
    assert len(set.union(*keys)) == 30


def test_customers_who_begin_alike_are_still_told_apart():
    examples = [said("user", "An example"), said("assistant", "Its answer")] * 2
    after_examples = [turns([*examples, said("user", f"Order {n}?")], n) for n in range(300)]
    greeting = [turns([said("user", "Hi")], n) for n in range(300)]
    templated = [[next(turns([said("user", "Go")], n, "Sum up {name}"))] for n in range(300)]
    for customers in (after_examples, greeting, templated):
        assert 290 <= len(set.union(*keys_of(customers))) <= 301


def test_a_key_outlasts_cache_marks_and_another_form_of_the_same_text():
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    later = [said("user", "Hi"), said("assistant", "Hello"), said("user", marked)]
    calls = [
        chat([said("user", marked)], "/v1/messages"),
        chat(later, "/v1/messages"),
        chat("Hi", "/v1/responses", "input"),
        chat(later, "/v1/responses", "input"),
    ]
    assert len({Histories().conversation(call) for call in calls} - {None}) == 1


def test_images_under_one_caption_differ():
    def asking(url):
        return chat([said("user", [{"text": "What is it?"}, {"image_url": {"url": url}}])])

    assert Histories().conversation(asking("a")) != Histories().conversation(asking("b"))


def test_a_request_with_no_users_message_has_no_key():
    assert Histories().conversation(chat([said("system", "Be brief.")])) is None


@pytest.mark.parametrize(("pinned", "kept"), [(0, 5), (0, 10), (0, 81), (1, 9), (2, 9)])
def test_a_client_that_drops_old_messages_does_not_count_with_each_turn(pinned, kept):
    def customer(name):
        history = []
        for turn in range(100):
            history.append(said("user", f"Question {turn} of {name}"))
            yield history[:pinned] + history[pinned:][-kept:]
            history.append(said("assistant", f"Answer {turn} to {name}"))

    keys = keys_of([customer(name) for name in range(3)])
    assert [len(own) for own in keys] == [1] * 3
    assert len(set.union(*keys)) == 3
