"""How figures and counts are written in sentences and tables."""


def number(value: float) -> str:
    """About four digits. Only very small values get an exponent."""
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    if 1e-12 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:z.{4 if abs(value) < 1 else 3 if abs(value) < 10 else 1}f}"
