"""PyTorch's logits are computed once for all the shapes of a model."""

import torch
from support import TINY

from gptlab.models import oracle


def test_a_prefix_of_a_remembered_prompt_is_not_run_again():
    oracle.forget()
    calls = []
    oracle.reference(TINY).register_forward_hook(lambda *_: calls.append(1))
    oracle.remembered_logits(TINY, [4, 5, 6, 7])
    prefix = oracle.remembered_logits(TINY, [4, 5])
    assert len(calls) == 1
    other = oracle.remembered_logits(TINY, [5, 4])
    assert len(calls) == 2
    oracle.forget()
    torch.testing.assert_close(prefix, oracle.logits(TINY, [4, 5]))
    torch.testing.assert_close(other, oracle.logits(TINY, [5, 4]))


def test_another_model_does_not_get_them():
    other = TINY.replace(seed=TINY.seed + 1)
    first = oracle.remembered_logits(TINY, [4, 5])
    assert not torch.allclose(first, oracle.remembered_logits(other, [4, 5]))
