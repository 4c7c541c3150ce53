"""Converting SmolLM2 to Core AI, against converting it to Core ML."""

import gptlab as gl
from benchmarks.common import Figures, MemoryWatch, model_named, seconds
from benchmarks.converting import MEMORY


def conversion(format: str) -> Figures:
    model, watch = model_named("SmolLM2"), MemoryWatch()
    model.checkpoint.weight_files()  # the download is not timed
    tiny = gl.GPT2(8, 1, 1, vocab_size=8, n_positions=8)
    gl.convert(tiny, gl.Static(4), format=format)  # nor are the worker's imports
    options = {"format": format, "kv_cache": True, "prefill": 32}
    taken = seconds(lambda: gl.convert(model, gl.Static(512), **options))
    return {"s": taken, MEMORY: watch.peak}
