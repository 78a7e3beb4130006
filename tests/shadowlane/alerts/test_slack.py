from tests.shadowlane.alerts.rig import HOSTILE, config_of, deliver, firing, largest, receiver


async def test_users_text_can_neither_mention_nor_link(inbox):
    hostile = firing(title=HOSTILE, detail=HOSTILE, link="/comparisons/a>|<!here>")
    await deliver(config_of(receiver("slack", inbox.url)), [hostile])
    body = inbox.received[0].json
    _, section, context = body["blocks"]
    assert "<" not in body["text"]
    assert section["text"]["type"] == "plain_text"
    assert HOSTILE in section["text"]["text"]
    link = context["elements"][0]["text"]
    assert [link.count(mark) for mark in "<|>"] == [1, 1, 1]


async def test_the_largest_message_keeps_to_block_kits_limits(inbox):
    await deliver(config_of(receiver("slack", inbox.url), name="a" * 63), largest(100))
    header, *blocks = inbox.received[0].json["blocks"]
    assert len(blocks) + 1 == 50
    assert len(header["text"]["text"]) <= 150
    assert max(len(block["text"]["text"]) for block in blocks if "text" in block) <= 3000
    assert "76 more" in blocks[-1]["elements"][0]["text"]


async def test_a_pass_that_ends_is_not_called_resolved(inbox):
    passed = firing(key="pass", title="v8 passes the gate", severity="info")
    await deliver(config_of(receiver("slack", inbox.url)), resolved=[firing(), passed])
    texts = [block["text"]["text"] for block in inbox.received[0].json["blocks"][1:]]
    assert texts == ["Resolved: v8: extra refund", "No longer so: v8 passes the gate"]
