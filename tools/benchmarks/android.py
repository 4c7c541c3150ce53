"""A `.pte` at int8 on ExecuTorch's own LLM runner, against transformers in eager fp32."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gptlab as gl
from benchmarks.common import MB, Figures, model_named, side_by_side
from gptlab import workers

PROMPT = "Once upon a time, in a small town by the sea, there lived"
NEW_TOKENS, CONTEXT = 32, 512
OPTIONS = {"kv_cache": True, "prefill": 32, "logits": "last", "weights": "int8"}
LIBRARIES = (
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.llama.modeling_llama",
    "gptlab.formats.executorch.runtime",
    "executorch.extension.llm.runner",
)


class Eager:
    def __init__(self, model: Any) -> None:
        self.reference, self.tokenizer = model.reference(), model.tokenizer()

    def predict(self, prompt: str, count: int) -> None:
        ids = self.tokenizer(prompt, return_tensors="pt").input_ids
        lengths = {"max_new_tokens": count, "min_new_tokens": count}
        self.reference.generate(ids, do_sample=False, pad_token_id=0, **lengths)


class Stock:
    def __init__(self, path: Path, tokenizer: Path) -> None:
        import torch
        from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
        from executorch.extension.llm.runner import TextLLMRunner
        from executorch.extension.pybindings import portable_lib

        portable_lib._unsafe_reset_threadpool(torch.get_num_threads())
        self.runner = TextLLMRunner(str(path), str(tokenizer))

    def predict(self, prompt: str, count: int) -> None:
        from executorch.extension.llm.runner import GenerationConfig

        pieces: list[str] = []
        greedy = GenerationConfig(max_new_tokens=count, temperature=0, echo=False)
        self.runner.reset()
        self.runner.generate(prompt, greedy, pieces.append)
        if len(pieces) != count:
            sys.exit(f"The runner ended after {len(pieces)} tokens: choose another prompt.")


def stock_runner(name: str) -> list[Figures]:
    model = model_named(name)
    package = gl.convert(model, gl.Static(CONTEXT), format="executorch", **OPTIONS)
    return compare(model, package.path)


def compare(model: Any, path: Path) -> list[Figures]:
    with tempfile.TemporaryDirectory() as folder:
        model.tokenizer().save_pretrained(folder)
        loaders = (partial(Eager, model), partial(Stock, path, Path(folder, "tokenizer.json")))
        mapped = (model.checkpoint.weight_files(), [path])
        memory = [_memory(*side) for side in zip(loaders, mapped, strict=True)]
        calls = tuple(partial(load().predict, PROMPT, NEW_TOKENS) for load in loaders)
        times = side_by_side({"s": calls}, repeats=5)
    sizes = (4 * model.parameters, path.stat().st_size)
    eager, stock = (
        {
            "weights, MB": sizes[side] / MB,
            "footprint and mapped MB": memory[side] / MB,
            "ms a token": 1000 * times[side]["s"] / NEW_TOKENS,
        }
        for side in (0, 1)
    )
    return [eager, stock | {"tokens a second": NEW_TOKENS / times[1]["s"]}]


def _memory(load: Any, files: list[Path]) -> int:
    """The most that loading and generating take, tokenizer and all, under gptlab's own probe."""
    from gptlab.measurement import probe

    profile = probe.probing(workers.Profile(LIBRARIES))
    curve, error = probe.Sampler(files, None).follow(profile, load, PROMPT, NEW_TOKENS)
    if error:
        sys.exit(error)
    return max(phase.peak + (phase.mapped or 0) for phase in curve)
