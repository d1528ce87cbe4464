"""Figures as bars, which the templates draw in SVG."""

from typing import Any


def scaled(rows: list[dict[str, Any]], whole: str, part: str | None = None) -> list[dict[str, Any]]:
    """Adds each bar's length, and its inner bar's, in percent of the longest."""
    longest = max((row[whole] for row in rows if row[whole]), default=0)

    def share(value: Any) -> str:
        return f"{100 * (value / longest):.1f}" if value else "0"

    return [row | {"whole": share(row[whole]), "part": part and share(row[part])} for row in rows]
