"""What a package predicts for the user's prompt, beside PyTorch. This runs in a worker."""

import torch

from gptlab.measurement.run import LogitsView, Prediction
from gptlab.models import Model, oracle
from gptlab.predict.session import Session
from gptlab.predict.word_search import WordSearch
from gptlab.text import prompts
from gptlab.text.blocking import Blocking
from gptlab.text.cursor import cursor_in
from gptlab.text.words import vocabulary_of

TOP = 8  # tokens shown after each position
COLUMNS = 24  # tokens in the heat map
NEW_TOKENS = 12
WORDS = 3
MAX_POSITIONS = 128
UNBOUNDED_ROOM = 1024  # tokens that are given to a package with no upper bound


def view_of(
    session: Session, model: Model | None, prompt: prompts.Prompt, is_brief: bool
) -> LogitsView:
    """The likeliest tokens after each position of the prompt, and how the text continues.

    If the prompt is too long, only its end is used. A brief view generates just one token.
    """
    layout = session.layout
    vocabulary = vocabulary_of(model) if model else None
    tokenizer = vocabulary.tokenizer if vocabulary else None
    typed = prompt if isinstance(prompt, str) else ""
    # A space is the start of the next word's token, so the model must not be given it alone.
    awaits_word = bool(vocabulary and typed.endswith(" ") and typed.strip())
    whole = layout.ids(prompts.encode(typed.rstrip(" ") if awaits_word else prompt, tokenizer))
    room = layout.shape.longest if layout.shape else UNBOUNDED_ROOM
    ids = whole[-room:]

    needs_a_call_per_row = layout.gives_last_row and not layout.context
    first = max(0, len(ids) - (1 if needs_a_call_per_row else MAX_POSITIONS))
    scores = torch.from_numpy(session.logits(ids, first)).float()  # [positions, vocab]
    first = len(ids) - len(scores)  # someone else's package may give only its last row
    barred = torch.zeros_like(scores)
    if vocabulary and awaits_word:  # then only a token that starts with a space can follow
        barred[-1] = -torch.inf
        barred[-1, vocabulary.pieces.tokens[vocabulary.pieces.starting_with(b" ")]] = 0
    chances = (scores + barred).softmax(-1).nan_to_num()
    best = chances.topk(min(TOP, chances.shape[-1]))
    favourites = chances.amax(0).topk(min(COLUMNS, chances.shape[-1])).indices
    columns = favourites[chances[:, favourites].argmax(0).argsort(stable=True)].tolist()

    errors = [None] * len(scores)
    their_chances: list[list[float]] = [[]] * len(scores)
    if model:
        layout.require_vocabulary(model)
        expected = oracle.logits(model, ids)[first:]
        errors = (scores - expected).abs().amax(-1).tolist()
        their_chances = (
            (expected + barred).softmax(-1).gather(1, best.indices).nan_to_num().tolist()
        )

    def label(token: int) -> str:
        return repr(prompts.continuation(tokenizer, [], [token])) if tokenizer else str(token)

    predictions = []
    for row, token in enumerate(ids[first:]):
        top = zip(map(label, best.indices[row].tolist()), best.values[row].tolist(), strict=True)
        heat = chances[row, columns].tolist()
        name = f"{first + row}: {label(token)}"
        predictions.append(Prediction(name, list(top), heat, errors[row], their_chances[row]))

    new = [int(best.indices[-1, 0])]
    next_words = None
    if not is_brief:
        new += session.generate(ids + new, min(NEW_TOKENS - 1, room - len(ids)))
        if vocabulary and typed:
            next_words = WordSearch(session, vocabulary).next_words(typed, WORDS, Blocking.of())
    text = prompts.continuation(tokenizer, [], ids)
    return LogitsView(
        predictions,
        columns=list(map(label, columns)),
        prompt=text,
        continuation=prompts.continuation(tokenizer, ids, new),
        dropped=len(whole) - len(ids),
        next_words=next_words,
        typed="" if awaits_word else cursor_in(text).typed,
    )
