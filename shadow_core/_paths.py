from shadow_core._record import Json


def json_at(value: Json, path: str) -> Json:
    """The value at a path such as `choices.0.text` or `$.choices[0].text`, or None."""
    for part in path.removeprefix("$").replace("[", ".").replace("]", "").split("."):
        if not part:
            continue
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list) and part.removeprefix("-").isdecimal():
            value = value[int(part)] if -len(value) <= int(part) < len(value) else None
        else:
            return None
    return value
