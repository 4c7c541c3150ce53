"""Evidence from phones: readings and logs."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 10) -> str:
    """Join the distinct names for a message, and only count those after the first `most`."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + rest
