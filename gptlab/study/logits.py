"""What a package predicts for a prompt, small enough to keep with a run. Runs in a worker."""

from typing import Any

import torch

from gptlab.export import graphs
from gptlab.runtimes.loaded import Loaded
from gptlab.spec.interface import Interface
from gptlab.spec.model import GPT2
from gptlab.spec.prompts import Prompt, encode
from gptlab.study.run import LogitsView, Prediction

TOP, COLUMNS, NEW_TOKENS, MAX_POSITIONS = 8, 24, 12, 128


def view(loaded: Loaded, interface: Interface, model: GPT2 | None, prompt: Prompt) -> LogitsView:
    """A prompt that is too long for the package is cut to its end, as an app would cut it."""
    tokenizer = model.tokenizer() if model else None
    room = interface.shape.longest if interface.shape else MAX_POSITIONS + NEW_TOKENS
    ids = encode(prompt, tokenizer)[-min(room, MAX_POSITIONS) :]
    scores = torch.from_numpy(loaded._logits(ids, every_row=True)).float()
    shown = ids[-len(scores) :]  # with logits="last", one position
    errors: list[Any] = [None] * len(shown)
    if model:
        expected = graphs.reference_logits(model, ids)[-len(shown) :]
        errors = (scores - expected).abs().amax(-1).tolist()

    def label(token: int) -> str:
        return repr(tokenizer.decode([token])) if tokenizer else str(token)

    def text(tokens: list[int]) -> str:
        return tokenizer.decode(tokens) if tokenizer else "".join(f" {token}" for token in tokens)

    chances = scores.softmax(-1).nan_to_num()
    best = chances.topk(min(TOP, chances.shape[-1]))
    favourites = chances.amax(0).topk(min(COLUMNS, chances.shape[-1])).indices
    columns = favourites[chances[:, favourites].argmax(0).argsort(stable=True)].tolist()
    predictions = [
        Prediction(
            f"{len(ids) - len(shown) + i}: {label(token)}",
            list(zip(map(label, best.indices[i].tolist()), best.values[i].tolist(), strict=True)),
            chances[i, columns].tolist(),
            errors[i],
        )
        for i, token in enumerate(shown)
    ]
    following = loaded.generate(ids, min(NEW_TOKENS, room - len(ids) + 1))
    return LogitsView(predictions, list(map(label, columns)), text(ids), text(following))
