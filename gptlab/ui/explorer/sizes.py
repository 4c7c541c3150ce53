"""A model at other sizes, for someone who is choosing what to train."""

from gptlab.models import Decoder, Model

MOST_HEADS = 64


def heads_for(decoder: Decoder, width: int) -> list[int]:
    """The numbers of heads that suit a width. RoPE must get whole pairs of channels in each."""
    step = 2 * decoder.head_dim // decoder.rotary_dim if decoder.rotary_dim else 1
    found = {count for count in range(1, MOST_HEADS + 1) if width % (step * count) == 0}
    if width == decoder.n_embd:
        found.add(decoder.n_head)
    return sorted(found)


def divisors(heads: int) -> list[int]:
    return [count for count in range(1, heads + 1) if heads % count == 0]


def nearest(choices: list[int], wanted: int) -> int:
    return min(choices, key=lambda count: abs(count - wanted))


def inner_for(decoder: Decoder, width: int) -> int:
    return max(1, width * decoder.n_inner // decoder.n_embd)


def resized(model: Model, sizes: dict[str, int]) -> Model:
    """Unless the sizes are the model's own, the weights are random."""
    known = {name: size for name, size in sizes.items() if name in model.settings}
    if all(size == getattr(model.decoder, name) for name, size in known.items()):
        return model
    return model.replace(checkpoint=None, **known)
