"""Each module has `async def firing(store) -> list[Alert]`, which returns what holds now."""
