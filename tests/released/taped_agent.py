"""What the stored cassette was recorded from."""

import httpx

import dryrun


@dryrun.read
def find_tea(kind: str) -> list[str]:
    return [f"{kind} tea"]


def ask(model_url):
    body = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": str(find_tea("green"))}],
    }
    reply = httpx.post(f"{model_url}/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]
