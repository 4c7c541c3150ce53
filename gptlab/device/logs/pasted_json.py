"""JSON as people paste it: cut short at either end, or among other text.

Libraries that repair JSON handle a missing end. Given a missing start, they drop the outer keys.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from gptlab.device.logs.records import printable

TOKEN = re.compile(r'[{}]|"(?P<key>(?:[^"\\\n]|\\.)*+)"?(?P<colon>\s*+:\s*+)?')
LONG = 50_000  # characters
DECODER = json.JSONDecoder(strict=False)


def objects(text: str) -> Iterator[dict[str, Any]]:
    """The outermost objects, and those in their lists. A cut one gives the members that it has."""
    stack: list[dict[str, Any]] = [{}]
    position = 0
    while token := TOKEN.search(text, position):
        position = token.end()
        if token[0] == "{":
            stack.append({})
        elif token[0] == "}":
            yield stack.pop()
            stack = stack or [{}]
        elif token["colon"]:
            try:
                value, position = DECODER.raw_decode(text, position)
            except (ValueError, RecursionError):  # the scan goes on inside the broken value
                if position > LONG:  # an error counts lines from the start, so trim to stay linear
                    text, position = text[position:], 0
                continue
            stack[-1][token["key"]] = value
            if isinstance(value, list):
                yield from (item for item in value if isinstance(item, dict))
    yield from stack


def member(item: Any, *keys: str) -> str:
    """`item[key][key]...` as text, which is empty if the member is missing."""
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return "" if item is None else printable(str(item))
