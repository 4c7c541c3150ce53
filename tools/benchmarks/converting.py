"""Converting, against tracing and `ct.convert`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import gptlab as gl
from benchmarks.common import Figures, MemoryWatch, model_named, seconds, warm_up
from gptlab import cache

SHAPES = [gl.Static(64), gl.Range(1, 64), gl.Range(1, 512), gl.Enumerated(range(10, 61, 10))]
CONVERTED, VERIFIED = "converted, s", "converted, measured and verified, s"
MEMORY = "largest process, MB"


def _trace(reference: Any, length: int, **arguments: Any) -> Any:
    import torch

    class JustLogits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = reference

        def forward(self, input_ids: torch.Tensor) -> Any:
            return self.model(input_ids[None], **arguments).logits[0]

    ids = torch.ones(length, dtype=torch.int32)
    return torch.jit.trace(JustLogits().eval(), ids, check_trace=False)


def _convert(traced: Any, shape: Any, target: str) -> None:
    import coremltools as ct
    import numpy as np

    ct.convert(
        traced,
        convert_to="mlprogram",
        inputs=[ct.TensorType("input_ids", shape, np.int32)],
        outputs=[ct.TensorType("output_logits")],
        minimum_deployment_target=ct.target[target],
        skip_model_load=True,
    )


def four_raw(name: str) -> Figures:
    """A plain script: one trace, converted for each shape. Only `ct.convert` is timed."""
    import coremltools as ct

    watch, traced = MemoryWatch(), _trace(model_named(name).reference(), 64)
    ranges = [[ct.RangeDim(1, upper, default=upper)] for upper in (64, 512)]
    shapes = [[64], *ranges, ct.EnumeratedShapes([[length] for length in range(10, 61, 10)])]
    taken = seconds(lambda: [_convert(traced, shape, "iOS15") for shape in shapes])
    return {CONVERTED: taken, VERIFIED: taken, MEMORY: watch.peak}


def four_ours(name: str) -> Figures:
    model, watch, runs = model_named(name), MemoryWatch(), []
    warm_up()
    converted = seconds(lambda: [gl.convert(model, shape) for shape in SHAPES])
    cache.trim(0)
    warm_up()  # and so the workers forget the model
    verified = seconds(lambda: runs.extend(gl.compare(model, SHAPES, runtime="portable").runs))
    if errors := [run.error for run in runs if run.error]:
        sys.exit(errors[0])
    return {CONVERTED: converted, VERIFIED: verified, MEMORY: watch.peak}


def one_function_raw(name: str) -> Figures:
    """A trace converts only if it is given its mask."""
    import coremltools  # noqa: F401 (imports are not timed)
    import torch

    watch, reference = MemoryWatch(), model_named(name).reference()
    mask = torch.full((1, 1, 32, 32), -1e4).triu(1)

    def work() -> None:
        traced = _trace(reference, 32, attention_mask=mask, use_cache=False)
        _convert(traced, [32], "iOS18")

    return {"s": seconds(work), MEMORY: watch.peak}


def both_functions_ours(name: str) -> Figures:
    model, watch = model_named(name), MemoryWatch()
    model.checkpoint.weight_files()  # the download is not timed
    warm_up()
    taken = seconds(lambda: gl.convert(model, gl.Static(512), kv_cache=True, prefill=32))
    return {"s": taken, MEMORY: watch.peak}


def a_billion(_: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        model = _seeded_checkpoint(Path(folder))
        watch = MemoryWatch()
        warm_up()
        taken = seconds(lambda: gl.convert(model, gl.Static(512), kv_cache=True, prefill=32))
    return {MEMORY: watch.peak, "s": taken}


def _seeded_checkpoint(folder: Path) -> Any:
    """A Llama of 1.04 billion parameters, in bf16, with a shard for each tensor."""
    import torch
    from safetensors.torch import save_file

    sizes = gl.Llama(2048, 16, 32, 8, 8192, tie_word_embeddings=True)
    (folder / "config.json").write_text(json.dumps(sizes.config() | {"model_type": "llama"}))
    torch.manual_seed(0)
    shards = {}
    for number, part in enumerate(sizes.decoder.parts):
        name = f"model.{sizes.module_name(part)}.weight"
        tensor = torch.empty(sizes.decoder.shape(part), dtype=torch.bfloat16).uniform_(-0.03, 0.03)
        shards[name] = f"model-{number}.safetensors"
        save_file({name: tensor}, folder / shards[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return gl.from_pretrained(folder)
