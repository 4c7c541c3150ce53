"""ExecuTorch's stock runner, and the Kotlin that drives it."""

from importlib.util import find_spec

import pytest
from support import need

CACHED = {"format": "executorch", "kv_cache": True, "prefill": 32, "logits": "last"}


@pytest.fixture(autouse=True)
def android_extra():
    if not find_spec("executorch"):
        need("the android extra is not installed")


def stock_runner(folder, prompt, count=-1):
    """The pieces that the runner writes."""
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    (program,) = folder.glob("*.pte")
    runner = TextLLMRunner(str(program), str(folder / "tokenizer.json"))
    pieces = []
    greedy = GenerationConfig(max_new_tokens=count, temperature=0, echo=False)
    runner.generate(prompt, greedy, pieces.append)
    return pieces


def matrices_in(path):
    """The bytes that XNNPACK reads, by name."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    named = deserialize_pte_binary(path.read_bytes()).named_data
    entries = named.pte_data.items()
    return {key.partition(":")[0]: named.buffers[entry.buffer_index] for key, entry in entries}
