import pytest
from genai_prices import Usage, calc_price

from shadow_core.run import Run, Turn
from shadow_worker.prices import price


def cost(*turns):
    run = Run("r", turns=list(turns))
    price(run)
    return run.cost


@pytest.mark.parametrize("sent", [1000, 199_999, 200_000, 200_001, 900_000])
@pytest.mark.parametrize(
    ("model", "host", "provider"),
    [
        ("gpt-4o-2024-08-06", "api.openai.com", "openai"),
        ("gpt-4o", "127.0.0.1", "openai"),
        ("claude-sonnet-4-5", "api.anthropic.com", "anthropic"),
        ("gemini-2.5-pro", "generativelanguage.googleapis.com", "google"),
        ("openai/gpt-oss-120b", "api.groq.com", "groq"),
        ("sonar", "api.perplexity.ai", "perplexity"),
    ],
)
def test_cost_is_the_librarys_on_both_sides_of_a_price_tier(model, host, provider, sent):
    usage = Usage(input_tokens=sent, output_tokens=70, cache_read_tokens=300, cache_write_tokens=50)
    expected = float(calc_price(usage, model, provider_id=provider).total_price)
    assert cost(Turn(model, host, sent, 70, 300, 50)) == pytest.approx(expected)
    assert expected > 0


@pytest.mark.parametrize(
    "turn",
    [
        Turn("our-own-model", "127.0.0.1", 10, 10),
        Turn(None, None, 10, 10),
        Turn("gpt-4o", None, 10, None),
        Turn("gpt-4o", None, 10, 10, cached_tokens=11),
        Turn("whisper-1", "api.openai.com", 10, 10),
    ],
)
def test_one_turn_that_cannot_be_priced_makes_the_runs_cost_unknown(turn):
    assert cost(Turn("gpt-4o", None, 10, 10), turn) is None


def test_a_cost_that_the_agent_gave_is_kept():
    assert cost(Turn("gpt-4o", None, 10, 10, cost=5.0)) == 5.0
