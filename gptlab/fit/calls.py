"""Write calls to gptlab as source code, for people to paste into a notebook."""

import json
from typing import Any

from gptlab.spec import Request


def call(function: str, arguments: list[str], options: dict[str, Any]) -> str:
    """The `arguments` are code already. An option that is `None` is left out."""
    named = [f"{key}={literal(value)}" for key, value in options.items() if value is not None]
    return f"{function}({', '.join(arguments + named)})"


def converting(request: Request, model: str = "model", verb: str = "convert") -> str:
    return call(f"gl.{verb}", [model, f"gl.{request.shape!r}"], request.arguments)


def literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return str(value).removesuffix(".0")
