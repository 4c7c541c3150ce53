"""Chat messages, through the model's own template."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gptlab.errors import GptlabError, refusing
from gptlab.files import read_table
from gptlab.text.prompts import tokenize

Messages = Sequence[Mapping[str, str]]

ROLES = ("system", "user", "assistant")
MARK = "\ue000"  # a private character, which stands for a message's content
CONVERSATIONS = read_table("text/samples.toml")["conversations"]


def render(messages: Messages, tokenizer: Any) -> str:
    """The text that the model reads, up to where its answer starts."""
    for message in messages:
        if not (isinstance(message, Mapping) and {"role", "content"} <= message.keys()):
            raise GptlabError(
                'Each message must be like {"role": "user", "content": '
                f'"Hello"}}, not {message!r:.80}.'
            )
    if not tokenizer.chat_template:
        raise GptlabError("This model has no chat template: pass text, or use an instruct model.")
    with refusing(Exception, "The model's chat template refuses these messages"):
        options = {"tokenize": False, "add_generation_prompt": True}
        return str(tokenizer.apply_chat_template(list(messages), **options))


def ids_of(messages: Messages, tokenizer: Any, count: int, longest: float) -> list[int]:
    """The chat's ids. If it and `count` new tokens exceed `longest`, say which turns to drop."""
    ids = tokenize(render(messages, tokenizer), tokenizer)
    room = longest - count + 1  # the answer's last token is never read
    if len(ids) <= room:
        return ids
    system = [each for each in messages[:1] if each["role"] == "system"]
    questions = [at for at, each in enumerate(messages) if each["role"] == "user"]

    def fits(first: int) -> bool:
        return len(tokenize(render([*system, *messages[first:]], tokenizer), tokenizer)) <= room

    found = bisect_left(questions, True, key=fits)  # the first question from which it fits
    if found < len(questions):
        kept = f"{'messages[:1] + ' if system else ''}messages[{questions[found]}:]"
        remedy = f"drop the oldest turns, and pass {kept}"
    elif len(ids) <= longest:
        remedy = f"lower count to {longest - len(ids) + 1}"
    else:
        which = "the system message and the last one" if system else "the last message"
        remedy = f"convert a longer shape, or shorten {which} and keep count low"
    raise GptlabError(
        f"A chat of {len(ids):,} tokens and {count:,} new ones do not fit in {longest:,}: {remedy}."
    )


def has_date(tokenizer: Any) -> bool:
    """Whether the template writes today's date, which an exported app then never updates."""
    return "strftime_now" in str(tokenizer.chat_template)


def joints(tokenizer: Any) -> dict[str, str]:
    """The template as a table: the text between two turns, under a key like "system user".

    A phone then needs no template engine. The table is empty if the template does more than that.
    """
    found: dict[str, str] = {}
    for roles in CONVERSATIONS:
        with suppress(GptlabError):  # many templates refuse some orders of turns
            text = render([{"role": role, "content": MARK} for role in roles], tokenizer)
            pairs = map(" ".join, itertools.pairwise(["start", *roles, "end"]))
            if text.count(MARK) != len(roles):  # the template drops a turn
                continue
            for pair, joint in zip(pairs, text.split(MARK), strict=True):
                if found.setdefault(pair, joint) != joint:
                    return {}
    return found


def trimmed_roles(tokenizer: Any) -> list[str]:
    """The roles whose content the template strips of the white space around it."""
    for roles in (["system", "user", "assistant", "user"], ["user", "assistant", "user"]):
        with suppress(GptlabError):
            messages = [{"role": role, "content": f"\t{MARK}{role}\t"} for role in roles]
            kept = re.findall(f"\t{MARK}(\\w+)\t", render(messages, tokenizer))
            return [role for role in ROLES if role not in kept]
    return []
