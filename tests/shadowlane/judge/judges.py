"""Scripted judges. They show that the protocol works, and nothing about any model."""

import json


def data_of(prompt):
    return json.loads(prompt.user.removeprefix("<data>").removesuffix("</data>"))


def fair(prompt):
    """Dislikes an answer that says `wrong`."""
    data = data_of(prompt)
    if isinstance(data, list):
        return json.dumps({"themes": []})
    if "response" in data:
        score = 1 if "wrong" in data["response"]["answer"] else 5
        names = prompt.body["response_format"]["json_schema"]["schema"]["required"]
        return json.dumps(dict.fromkeys(names, score) | {"reason": "scripted"})
    a, b = ("wrong" in data[side]["answer"] for side in "AB")
    return json.dumps({"reason": "scripted", "better": "tie" if a == b else "B" if a else "A"})
