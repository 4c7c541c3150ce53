"""A user's module converts rightly, or is refused in words that lead somewhere."""

import numpy as np
import pytest
import torch
from support import TINY_LLAMA, refused
from torch import nn

import gptlab as gl

IDS = gl.InputSpec("input_ids", (1, 8), "int32")


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


class Rebound(Total):
    def forward(self, x):
        self.total = self.total + x
        return self.total * 2


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds = nn.Embedding(500, 8), nn.Embedding(3, 8)
        self.words.weight.data[:2] = 1e-7  # ids that were never trained, and that fp16 rounds badly
        self.kinds.weight.data *= 1e-7

    def forward(self, input_ids, kinds, mask):
        return (self.words(input_ids) + self.kinds(kinds)) * mask[..., None]


@pytest.mark.parametrize("format", ["coreml", "torchscript"])
@pytest.mark.parametrize("kind", [Total, Rebound])
def test_a_module_that_changes_a_buffer_is_refused(kind, format):
    with refused("changes its buffer total"):
        gl.convert(kind(), inputs=[gl.InputSpec("x", (2,))], format=format)


def test_each_integer_input_gets_ids_that_its_embedding_takes():
    inputs = [IDS, *(gl.InputSpec(name, (1, 8), "int32") for name in ("kinds", "mask"))]
    (run,) = gl.measure(gl.convert(Tokens(), inputs=inputs), "portable").runs
    assert run.error is None and run.max_logit_error > 1e-5


def test_a_transformers_model_that_does_not_trace_points_to_from_pretrained():
    class Logits(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = TINY_LLAMA.reference()

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask=attention_mask, use_cache=False).logits

    with refused("gl.from_pretrained"):
        gl.convert(Logits(), inputs=[IDS, gl.InputSpec("attention_mask", (1, 8), "int32")])


def test_someone_elses_pte_with_a_buffer_and_constant_methods(tmp_path):
    from executorch.exir import ExecutorchBackendConfig, to_edge
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    exported = torch.export.export(Total(), (torch.ones(2),))
    edge = to_edge({"text_model": exported}, constant_methods={"get_max_seq_len": 8})
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    (tmp_path / "a.pte").write_bytes(edge.to_executorch(config).buffer)
    loaded, inputs = gl.load(tmp_path / "a.pte"), {"input_0": np.ones(2, "f")}
    answers = [loaded.predict(inputs)["output_0"].tolist() for _ in range(2)]
    loaded.reset()
    assert answers == [[2, 2], [4, 4]] and loaded.predict(inputs)["output_0"].tolist() == [2, 2]
