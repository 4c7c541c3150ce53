import numpy as np
import pytest
import torch
import transformers
from support import portable, refused

import gptlab as gl
from gptlab import InputSpec

SIZES = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
FAMILIES = {
    "GPTNeoXForCausalLM": {"intermediate_size": 64},
    "OPTForCausalLM": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "BertForMaskedLM": {"intermediate_size": 64},
}
LENGTHS = gl.Enumerated([2, 4])


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)

    def forward(self, first, second):
        return self.layer(first), second.sum(0, keepdim=True)


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES)
def test_other_transformers_match_torch(family):
    kind = getattr(transformers, family)
    torch.manual_seed(0)
    model = kind(kind.config_class(**SIZES, **FAMILIES[family])).eval()
    package = gl.convert(model, inputs=[InputSpec("input_ids", (1, gl.Range(1, 32)), "int32")])
    for length in (1, 9, 32):
        ids = torch.randint(2, 99, (1, length))
        ours = portable(package).predict({"input_ids": ids})["logits"]
        np.testing.assert_allclose(ours, model(ids).logits.detach(), atol=0.02)
    (run,) = gl.measure(package, "portable").runs
    assert run.error is None and run.max_logit_error < 0.02
    assert gl.plan(package, 9).peak_bytes < run.planned_activations


def test_a_torchscript_file_with_paired_lengths(tmp_path):
    torch.jit.script(model := Pair()).save(tmp_path / "pair.pt")
    inputs = [InputSpec("a", (LENGTHS, 3)), InputSpec("b", (gl.Enumerated([5, 6]),))]
    package = gl.convert(tmp_path / "pair.pt", inputs=inputs)
    assert package.request.options.target == "iOS18"
    ours = portable(package).predict({"a": np.ones((4, 3)), "b": np.ones(6)})
    np.testing.assert_allclose(ours["output_0"], model.layer(torch.ones(4, 3)).detach(), atol=0.01)
    with refused("paired by index"):
        portable(package).predict({"a": np.ones((4, 3)), "b": np.ones(5)})
    assert gl.measure(package, "portable").runs[0].error is None


def test_a_length_that_tracing_fixed_fails_verification():
    class Fixed(torch.nn.Module):
        def forward(self, x):
            return x * len(x)

    package = gl.convert(Fixed(), inputs=[InputSpec("x", (gl.Range(1, 8),))])
    assert "differs from PyTorch" in gl.measure(package, "portable").runs[0].error


def test_an_op_that_coremltools_lacks_is_named():
    class Exotic(torch.nn.Module):
        def forward(self, x):
            return torch.digamma(x)

    with refused("digamma"):
        gl.convert(Exotic(), inputs=[InputSpec("x", (4,))])


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (None, (1,), "input a: it has no dynamic rank"),
        ((1, 3), (None,), "input b: .*upper bound"),
        ((LENGTHS, 3), (LENGTHS,), r"enumerated inputs \(a, b\).*iOS18"),
        ((LENGTHS, 3), (gl.Range(1, 4),), "input a: it cannot mix"),
        ((LENGTHS, 3), (gl.Enumerated([1, 2, 3]),), "paired by index"),
        ((1, 4), (1,), r"Pair fails on inputs like a: float32 \[1, 4\]"),
    ],
)
def test_specs_that_cannot_work_name_the_input(a, b, message):
    with refused(message):
        gl.convert(Pair(), inputs=[InputSpec("a", a), InputSpec("b", b)], target="iOS17")


def test_a_file_that_is_not_torchscript(tmp_path):
    torch.save(Pair().state_dict(), tmp_path / "weights.pt")
    with refused("not a whole TorchScript file"):
        gl.convert(tmp_path / "weights.pt", inputs=[InputSpec("a", (1, 3))])
