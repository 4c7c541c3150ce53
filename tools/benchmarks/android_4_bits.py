"""SmolLM2 at 4 bits on ExecuTorch's stock runner, beside its peers and gptlab's int8."""

import importlib
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import gptlab as gl
from benchmarks import android_peers as peers
from benchmarks.android import Stock
from benchmarks.common import MB, Figures, model_named
from gptlab.text import prompts

OPTIONS = {"format": "executorch", "kv_cache": True, "prefill": peers.PREFILL, "logits": "last"}
PROMPT_TOKENS = peers.PREFILL - 1  # the recipe's file fails on a whole chunk
ANSWER_TOKENS = 64
ROUNDS = 7
RECIPE = "ExecuTorch's recipe, built once and kept"
LLAMA_CPP = "llama.cpp's Q4_0"

Rates = tuple[float, float]  # tokens a second, of the prompt and of the answer


def table(name: str) -> dict[str, Figures]:
    model = model_named(name)
    tokenizer = model.tokenizer()
    ids = prompts.encode(prompts.passage(), tokenizer)
    gl.convert(model, gl.Static(8), format="executorch", weights="int4")  # which calibrates it
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder)
        built = {f"gptlab's {kind}": _converted(model, kind, folder) for kind in ("int4", "int8")}
        built[RECIPE] = peers.recipe(model)
        logits = {side: _program_logits(each.path, ids) for side, each in built.items()}
        prompt = tokenizer.decode(ids[:PROMPT_TOKENS])
        timers: dict[str, Callable[[], Rates]] = {
            side: partial(_rates, Stock(each.path, folder / "tokenizer.json"), prompt)
            for side, each in built.items()
        }
        if peers.has_llama_cpp():
            path, _ = built[LLAMA_CPP] = peers.q4_0(model, folder)
            logits[LLAMA_CPP] = _model_logits(peers.with_weights_of(path, model), ids)
            sizes = (PROMPT_TOKENS, ANSWER_TOKENS, torch.get_num_threads())
            timers[LLAMA_CPP] = partial(peers.llama_bench, path, *sizes)
        rounds = [{side: timer() for side, timer in timers.items()} for _ in range(ROUNDS)]
        expected = _model_logits(model.reference(), ids)
        found = {}
        for side, each in built.items():
            prompt_rates, answer_rates = zip(*(rates[side] for rates in rounds), strict=True)
            found[side] = {
                "File, MB": each.path.stat().st_size / MB,
                "KL from PyTorch": _divergence(logits[side], expected),
                "Prompt, tokens a second": statistics.median(prompt_rates),
                "Answer, tokens a second": statistics.median(answer_rates),
                "CPU seconds to convert, once calibrated": each.cpu_seconds,
            }
    return found


def _converted(model: Any, kind: str, folder: Path) -> peers.Built:
    before = peers.cpu_seconds()
    package = gl.convert(model, gl.Static(peers.CONTEXT), weights=kind, **OPTIONS)
    return peers.Built(package.save(folder), peers.cpu_seconds() - before)


def _rates(stock: Stock, prompt: str) -> Rates:
    from executorch.extension.llm.runner import GenerationConfig

    greedy = GenerationConfig(max_new_tokens=ANSWER_TOKENS, temperature=0, echo=False)
    stock.runner.reset()
    stock.runner.generate(prompt, greedy, lambda piece: None)  # llama-bench warms up too
    stock.runner.reset()
    times = [time.perf_counter()]
    stock.runner.generate(prompt, greedy, lambda piece: times.append(time.perf_counter()))
    start, first, *later = times
    return PROMPT_TOKENS / (first - start), len(later) / (later[-1] - first)


def _program_logits(path: Path, ids: list[int]) -> Any:
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
    from executorch.runtime import Runtime

    importlib.import_module("executorch.kernels.quantized")  # the recipe's embedding needs these
    program = Runtime.get().load_program(path)
    forward = program.load_method("forward")
    calls = ([torch.tensor([[token]]), torch.tensor([at])] for at, token in enumerate(ids))
    return torch.cat([forward.execute(inputs)[0] for inputs in calls])


def _model_logits(reference: Any, ids: list[int]) -> Any:
    with torch.no_grad():
        return reference(torch.tensor([ids])).logits[0]


def _divergence(logits: Any, expected: Any) -> float:
    from gptlab.measurement.distances import divergences

    return float(divergences(logits, expected).mean())
