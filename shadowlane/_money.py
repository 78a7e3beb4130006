def dollars(amount: float) -> str:
    """In cents, or to two digits where cents would hide what one run costs."""
    if not 0 < amount < 0.1:
        return f"${amount:,.2f}"
    return "$" + f"{float(f'{amount:.2g}'):.12f}".rstrip("0").ljust(4, "0")
