"""Types messages with whichever gptlab is on the path. Usage: typist.py MODEL MESSAGES [TEXT]

With a text, it uses that text's lexicon. It prints the calls and the CPU time for each key as JSON.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gptlab as gl


def main(folder: str, messages: str, text: str = "") -> None:
    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal calls
            calls += 1
            return function(*arguments)

        return call

    model = gl.from_pretrained(folder)
    package = gl.convert(model, gl.Static(64), kv_cache=True, prefill=32, logits="last")
    loaded = gl.load(package, "portable")
    options = {"lexicon": gl.Lexicon(Path(text))} if text else {}
    gl.next_words(model, loaded, "Hello", **options)  # the first call builds tables
    loaded._runtime.steps = counted(loaded._runtime.steps)
    calls = keys = 0
    start = time.process_time()
    for message in Path(messages).read_text(encoding="utf-8").replace("’", "'").splitlines():
        for word in re.finditer(r"\w+(?:'\w+)*", message):
            for place in range(*word.span()):
                keys += 1
                offered = gl.next_words(model, loaded, message[:place], **options)
                if word[0].lower() in (each.lower().replace("’", "'") for each in offered):
                    break
    ms = 1000 * (time.process_time() - start)
    print(json.dumps({"calls a key": calls / keys, "CPU ms a key": ms / keys}))


if __name__ == "__main__":
    main(*sys.argv[1:])
