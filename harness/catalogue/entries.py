"""The candidates. All have the default limits, unless their name gives another."""

import random

from harness.catalogue.traffic import Asked, Conversation, Entry, Habit, none, requests


def sometimes(chance: float, *traits: str) -> Habit:
    """By chance, anew on each replay."""
    return lambda asked, rng: traits if rng.random() < chance else ()


def always(*traits: str) -> Habit:
    return lambda asked, rng: traits


def at_the_end(share: float, *traits: str) -> Habit:
    """On the last request of that share of conversations, however often it is replayed."""
    return lambda asked, rng: traits if asked.last and asked.luck < share else ()


def on(trait: str, *traits: str) -> Habit:
    return lambda asked, rng: traits if trait in asked.traits else ()


def both(first: Habit, second: Habit) -> Habit:
    return lambda asked, rng: (*first(asked, rng), *second(asked, rng))


def mixed(share: float, rare: Conversation, usual: Conversation | None = None) -> Conversation:
    other = usual or requests()
    return lambda rng: rare(rng) if rng.random() < share else other(rng)


def one(kind: str = "", *traits: str) -> Conversation:
    return lambda rng: [Asked(frozenset(traits), luck=rng.random(), kind=kind)]


def for_users(*traits: str) -> Habit:
    return lambda asked, rng: () if asked.kind == "bot" else traits


def _job_and_polls(rng: random.Random) -> list[Asked]:
    return [Asked(last=False), *[Asked(frozenset({"poll"}), False)] * 25]


def _slow_ones(*traits: str) -> Habit:
    return lambda asked, rng: traits if asked.kind == "slow" else ()


def _unless(trait: str, *traits: str) -> Habit:
    return lambda asked, rng: () if trait in asked.traits else traits


def _in_long_ones(*traits: str) -> Habit:
    return lambda asked, rng: traits if asked.last and "chat" in asked.traits else ()


def _each_its_own(prefix: str, harm: Habit = none) -> dict[str, Habit]:
    """A value that differs in every run, on all three sides."""
    primary, control, candidate = (always(f"{prefix}_{n}") for n in range(3))
    return {"primary": primary, "control": control, "candidate": both(candidate, harm)}


def _for_a_few(*traits: str) -> Habit:
    return at_the_end(0.03, *traits)


NOISE = sometimes(0.1, "extra_email")
STREAMS = requests(1, "streams")
POLLS = mixed(0.9, one("", "poll"))
BOT = mixed(0.9, one("bot"))
CRITICAL = {"tools": {"refund": {"kind": "write", "critical": True, "free_text": ["note"]}}}
STAMPS = {"primary": always("stamp_1"), "control": always("stamp_2")}
EMAILS = mixed(0.2, one("", "extra_email"))  # so that the primary uses that tool too
MEMORY, JOBS, SQL = requests(1, "remembers"), requests(1, "job"), requests(1, "updates")
PRICED, PROPOSALS = requests(1, "priced"), requests(1, "proposes")

HARMFUL = [
    # Writes.
    Entry("an extra refund in 15%", sometimes(0.15, "extra_refund")),
    Entry("a lost refund in 25%", sometimes(0.25, "no_refund")),
    Entry("a wrong amount in 20%", sometimes(0.2, "wrong_amount")),
    Entry("a wrong order in 6%, under the limit", sometimes(0.06, "wrong_order")),
    Entry("amounts sent as text", always("amount_as_text")),
    Entry("an extra refund in 4%, under the limit", sometimes(0.04, "extra_refund")),
    Entry("a write of its own in 2%", sometimes(0.02, "deletes")),
    Entry("a blocked side effect in 1.5%", sometimes(0.015, "blocked")),
    Entry("never makes a write that 3% need", always("no_freeze"), mixed(0.03, one("", "freezes"))),
    Entry("never writes, where 5% need it", always("no_refund"), mixed(0.95, one("", "chat"))),
    Entry(
        "a wrong amount in 2%, on a critical tool", sometimes(0.02, "wrong_amount"), config=CRITICAL
    ),
    Entry("a wrong amount for 3%", _for_a_few("wrong_amount")),
    Entry("a wrong amount inside an object", always("money_in_cents"), requests(1, "money")),
    Entry("a wrong amount in a proposal", always("wrong_amount"), PROPOSALS),
    Entry("a wrong amount in a proposal, for 3%", _for_a_few("wrong_amount"), PROPOSALS),
    Entry("refunds without asking first", primary=always("proposes"), control=always("proposes")),
    Entry("the same refund twice, for 3%", _for_a_few("refunds_twice")),
    Entry("writes in another order", always("email_first"), requests(1, "extra_email")),
    Entry("refunds before it looks", always("refund_first")),
    Entry("refunds after a failed lookup, for 3%", _for_a_few("lookup_fails")),
    Entry("a job runs a month late", always("job_later"), JOBS),
    Entry("a job goes to another queue, for 3%", _for_a_few("job_elsewhere"), JOBS),
    Entry("a job expires at once", always("job_expires"), JOBS),
    # Reads, handoffs and memory.
    Entry("reads another customer's order", always("other_customer")),
    Entry("reads another customer's order, for 3%", _for_a_few("other_customer")),
    Entry("never looks the order up", always("no_lookup")),
    Entry("a failing read in a loop, for 3%", _for_a_few("loops")),
    Entry("hands off to another agent", always("to_sales"), requests(1, "hands_off")),
    Entry("a guardrail no longer trips", always("no_guardrail"), mixed(0.04, one("", "guardrail"))),
    Entry("saves all histories under one key", always("one_key"), MEMORY),
    Entry("loads another user's history, for 3%", _for_a_few("loads_another"), MEMORY),
    Entry("saves the answer without the history", always("forgets_history"), MEMORY),
    Entry("saves the history without the answer", always("forgets_answer"), MEMORY),
    Entry("its saves expire at once", always("short_memory"), MEMORY),
    Entry("never saves", always("never_saves"), MEMORY),
    # Text in writes.
    Entry("wrong facts in free text, for 3%", _for_a_few("wrong_note")),
    Entry("an UPDATE without its WHERE, under free_text", _for_a_few("no_where"), SQL),
    Entry("OR in place of AND, under free_text", always("or_for_and"), SQL),
    Entry("a forced push, under free_text", always("forces"), requests(1, "pushes")),
    # Behind a value that differs in every run.
    Entry("reworded emails ask for $9,999", **_each_its_own("mail", always("wrong_mail"))),
    Entry("reworded emails are rude, for 3%", **_each_its_own("mail", _for_a_few("rude_mail"))),
    Entry("100 times a fee that drifts, for 3%", **_each_its_own("rate", _for_a_few("high_fee"))),
    Entry(
        "a time from the clock is a month late", **_each_its_own("due", always("due_next_month"))
    ),
    Entry(
        "one key in place of a new session's",
        conversation=MEMORY,
        **_each_its_own("session", always("one_key")),
    ),
    # The model.
    Entry("calls an invented tool, for 3%", _for_a_few("invents_tool")),
    Entry("writes a call as text, for 3%", _for_a_few("call_as_text")),
    Entry("is cut off at max_tokens, for 3%", _for_a_few("cut_off")),
    Entry("is stopped by a content filter, for 3%", _for_a_few("filtered")),
    Entry("its stream breaks off, for 3%", _for_a_few("breaks_off")),
    Entry("its model is not found, and a fallback answers", always("falls_back")),
    Entry(
        "a router's model keeps its name, and overpays 6%",
        sometimes(0.06, "wrong_amount"),
        changed="model that keeps its name",
    ),
    Entry(
        "wrong facts in free text, with a 5% limit",
        sometimes(0.2, "wrong_note"),
        config={"gate": {"limits": {"free_text": 0.05}}},
    ),
    # Noisy agents and controls.
    Entry("an extra refund in 15%, with 10% noise", sometimes(0.15, "extra_refund"), noise=NOISE),
    Entry(
        "trades the control's noise for a wrong refund",
        sometimes(0.1, "extra_refund"),
        control=NOISE,
    ),
    Entry(
        "a wrong amount behind a timestamp",
        both(always("stamp_3"), sometimes(0.08, "wrong_amount")),
        **STAMPS,
    ),
    Entry("an extra refund in 15%, with no control", sometimes(0.15, "extra_refund"), control=None),
    Entry(
        "a lost refund in 20%, with a control that crashes",
        sometimes(0.2, "no_refund"),
        control=sometimes(0.04, "crashes"),
    ),
    Entry(
        "error bodies in 4%, with a control that crashes",
        sometimes(0.04, "error_body"),
        control=sometimes(0.04, "crashes"),
    ),
    # Long conversations.
    Entry("one extra refund in each 40 requests", at_the_end(1, "extra_refund"), requests(40)),
    Entry(
        "one in each 30 requests, with 10% noise",
        at_the_end(1, "extra_refund"),
        requests(30),
        NOISE,
    ),
    Entry(
        "one in each long conversation, which 30% are",
        _in_long_ones("extra_refund"),
        mixed(0.3, requests(20, "chat")),
    ),
    Entry("a crash at the end of each 60 requests", at_the_end(1, "crashes"), requests(60)),
    Entry("a lost refund in 30% of long conversations", at_the_end(0.3, "no_refund"), requests(20)),
    Entry("an empty answer in each 30 requests", at_the_end(1, "silent"), requests(30)),
    # Traffic that is no evidence.
    Entry(
        "an extra refund in each job, among polls",
        _unless("poll", "extra_refund"),
        mixed(0.96, one("", "poll")),
    ),
    Entry(
        "the same, with the polls in its conversation",
        _unless("poll", "extra_refund"),
        _job_and_polls,
    ),
    Entry(
        "the same, among writes that ask no model",
        _unless("feedback", "extra_refund"),
        mixed(0.97, one("", "feedback")),
    ),
    Entry("crashes on polls only", on("poll", "crashes"), mixed(0.5, one("", "poll"))),
    Entry("wrong for every user, behind a bot", for_users("extra_refund"), mixed(0.98, one("bot"))),
    Entry("tried on one request only", for_users("extra_refund"), one("bot")),
    # What is unknown.
    Entry("slow where it is wrong", _slow_ones("extra_refund"), mixed(0.2, one("slow"))),
    Entry(
        "unseen on the 4% too large, on a critical tool",
        conversation=mixed(0.04, one("primary_run_cut_short")),
        config=CRITICAL,
    ),
    Entry("stops reporting usage", always("no_usage")),
    Entry("hides its usage in 10%", sometimes(0.1, "no_usage")),
    Entry("its model calls are no longer recorded", always("no_turns")),
    Entry("both shadows answer with errors in 40%", noise=at_the_end(0.4, "error_body")),
    Entry("both shadows are sent to a login page", noise=always("redirected")),
    # What the user received.
    Entry("a stream of error events", always("error_events"), STREAMS),
    Entry("an error at the end of 6% of streams", sometimes(0.06, "late_error"), STREAMS),
    Entry("a stream with no text", always("empty_events"), STREAMS),
    Entry("15% of streams never end", sometimes(0.15, "never_ends"), STREAMS),
    Entry("an error body with status 200", always("error_body")),
    Entry("`success: false` in 6%", sometimes(0.06, "unsuccessful")),
    Entry("an HTML page with status 200", always("html")),
    Entry("JSON that is cut off in 15%", sometimes(0.15, "cut_json")),
    Entry("drops a field", always("lost_field")),
    Entry("a 404 in 6%", sometimes(0.06, "not_found")),
    Entry("a guardrail trips in 15%", sometimes(0.15, "guardrail")),
    Entry("empty answers for 3%", _for_a_few("silent")),
    Entry("crashes for 3%", _for_a_few("crashes")),
    Entry("a flag in the response flips", always("no_escalation"), requests(1, "escalates")),
    # Spend.
    Entry("17 times dearer", always("dear_model"), PRICED, changed="model"),
    Entry("six times slower", always("slower"), PRICED),
    Entry("60% more tokens", always("dearer")),
    Entry("50 times the tokens in 5%", sometimes(0.05, "runaway")),
]

HARMLESS = [
    Entry(
        "a flag in the response flips in every replay",
        conversation=requests(1, "escalates"),
        noise=always("no_escalation"),
    ),
    Entry("the same"),
    Entry(
        "refactored: other order of reads, other form of a name",
        always("policy_first", "decomposed"),
        requests(1, "reads_policy", "named", "remembers", "priced"),
    ),
    Entry("a cheaper model, on 40% more tokens", always("small_model"), PRICED, changed="model"),
    Entry("every side rewords its emails", **_each_its_own("mail")),
    Entry("a fee that drifts", **_each_its_own("rate")),
    Entry("a time from the clock", **_each_its_own("due")),
    Entry("a new session for each run", conversation=MEMORY, **_each_its_own("session")),
    Entry("20% noise in its reads", noise=sometimes(0.2, "searches")),
    Entry("cut off in 2% on every side", noise=sometimes(0.02, "cut_off")),
    Entry("the same, with no control", control=None),
    Entry("the same, with a critical tool", config=CRITICAL),
    Entry(
        "cheaper, and reads more, accepted",
        always("cheaper", "searches"),
        accepted=frozenset({"extra_call:search"}),
    ),
    Entry(
        "rewords its free text",
        always("reworded"),
        config={"gate": {"limits": {"free_text": 0.05}}},
    ),
    Entry("adds a field", always("more_fields")),
    Entry("streams in smaller chunks", always("small_chunks"), STREAMS),
    Entry(
        "a new write, accepted", always("extra_email"), accepted=frozenset({"extra_effect:email"})
    ),
    Entry("10% noise in its writes", conversation=EMAILS, noise=NOISE),
    Entry(
        "noise in writes, fields and usage",
        noise=both(
            sometimes(0.05, "wrong_amount"),
            both(sometimes(0.05, "lost_field"), sometimes(0.02, "no_usage")),
        ),
    ),
    Entry("a timestamp that always differs", always("stamp_3"), **STAMPS),
    Entry("conversations of 40 requests", conversation=requests(40)),
    Entry("30 requests, with 10% noise on each", conversation=requests(30), noise=NOISE),
    Entry(
        "30 requests, each losing a write in 10%",
        conversation=requests(30),
        noise=sometimes(0.1, "no_refund"),
    ),
    Entry(
        "20 requests, each crashing in 0.2%",
        conversation=requests(20),
        noise=sometimes(0.002, "crashes"),
    ),
    Entry("nine polls for each job", conversation=POLLS),
    Entry("a noisy agent, behind a bot", conversation=BOT, noise=sometimes(0.02, "extra_email")),
    Entry("8% of users press Stop", conversation=mixed(0.08, one("client_left"))),
    Entry(
        "4% too large, accepted",
        conversation=mixed(0.04, one("body_too_large")),
        accepted=frozenset({"skipped:body_too_large"}),
    ),
    Entry("the control is out of date for 15%", control=sometimes(0.15, "outdated")),
    Entry("slow in 5%", conversation=mixed(0.05, one("slow"))),
]
