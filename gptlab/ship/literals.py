"""Any text, written so that Swift, Kotlin or Markdown takes it as text."""

import re

ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
SPECIAL = r"\\\"\x00-\x1f\x7f-\x9f\u2028\u2029"
KOTLIN_KEYWORDS = """
    as break class continue do else false for fun if in interface is null object package return
    super this throw true try typealias typeof val var when while _
""".split()


def swift(text: str) -> str:
    return _quoted(text, r"\u{%x}")


def kotlin(text: str) -> str:
    return _quoted(text, r"\u%04x").replace("$", r"\$")


def _quoted(text: str, by_number: str) -> str:
    escaped = re.sub(f"[{SPECIAL}]", lambda c: ESCAPES.get(c[0]) or by_number % ord(c[0]), text)
    return f'"{escaped}"'


def kotlin_name(name: str) -> str:
    return f"`{name}`" if name in KOTLIN_KEYWORDS else name


def markdown(text: str) -> str:
    """Join into one line, and escape markup. An underscore inside a word needs no escape."""
    line = " ".join(re.sub(r"[\x00-\x1f]", " ", text).split())
    return re.sub(r"[\\`*<\[\]|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
