"""A Llama at 4 bits as others make it: ExecuTorch's own recipe, and llama.cpp's Q4_0."""

import json
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
import psutil

CONTEXT, PREFILL = 512, 128
KEPT = platformdirs.user_cache_path("gptlab-bench")


class Built(NamedTuple):
    path: Path
    cpu_seconds: float


def cpu_seconds() -> float:
    """Of this process, and of all that it has started."""
    me = psutil.Process()
    total = 0.0
    for process in [me, *me.children(recursive=True)]:
        times = process.cpu_times()
        total += times.user + times.system + times.children_user + times.children_system
    return total


def recipe(model: Any) -> Built:
    """`export_llm` takes many minutes, so its file is built once and kept with its time."""
    path = KEPT / f"{model.stem}-8da4w-{version('executorch')}.pte"
    record = path.with_suffix(".json")
    if not record.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            settings = _recipe_settings(model, Path(folder), path)
            Path(folder, "recipe.yaml").write_text(json.dumps(settings))
            command = [sys.executable, "-m", "executorch.extension.llm.export.export_llm"]
            before = cpu_seconds()
            subprocess.run([*command, "--config", "recipe.yaml"], cwd=folder, check=True)
        record.write_text(json.dumps(cpu_seconds() - before))
    return Built(path, json.loads(record.read_text()))


def _recipe_settings(model: Any, folder: Path, output: Path) -> dict[str, Any]:
    """Write the checkpoint and the parameter file that the recipe needs."""
    import torch
    from executorch.examples.models.qwen3.convert_weights import qwen_3_tune_to_meta

    # A Llama's tensors have Qwen3's names, and SmolLM2's own converter needs torchtune.
    reference = model.reference()
    torch.save(qwen_3_tune_to_meta(reference.state_dict()), folder / "weights.pth")
    config = reference.config
    parameters = {
        "dim": config.hidden_size,
        "hidden_dim": config.intermediate_size,
        "n_heads": config.num_attention_heads,
        "n_kv_heads": config.num_key_value_heads,
        "n_layers": config.num_hidden_layers,
        "norm_eps": config.rms_norm_eps,
        "rope_theta": config.rope_parameters["rope_theta"],
        "vocab_size": config.vocab_size,
        "use_hf_rope": True,
    }
    (folder / "parameters.json").write_text(json.dumps(parameters))
    return {
        "base": {
            "model_class": "smollm2",
            "checkpoint": str(folder / "weights.pth"),
            "params": str(folder / "parameters.json"),
            "metadata": json.dumps({"get_eos_ids": [config.eos_token_id]}),
        },
        "model": {"use_kv_cache": True, "use_sdpa_with_kv_cache": True, "dtype_override": "fp32"},
        "quantization": {"qmode": "8da4w", "group_size": 32, "embedding_quantize": "4,32"},
        "export": {
            "max_seq_length": PREFILL,
            "max_context_length": CONTEXT,
            "output_name": str(output),
        },
        "backend": {"xnnpack": {"enabled": True, "extended_ops": True}},
    }


def has_llama_cpp() -> bool:
    return bool(shutil.which("llama-quantize") and shutil.which("llama-bench"))


def q4_0(model: Any, folder: Path) -> Built:
    """The rows of queries and keys stay in transformers' order, which changes no time or error."""
    import gguf

    before = cpu_seconds()
    reference = model.reference()
    config = reference.config
    writer = gguf.GGUFWriter(folder / "fp32.gguf", "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, parameter in _by_gguf_name(reference).items():
        writer.add_tensor(name, parameter.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path = folder / "q4_0.gguf"
    subprocess.run(["llama-quantize", folder / "fp32.gguf", path, "Q4_0"], check=True)
    return Built(path, cpu_seconds() - before)


def with_weights_of(path: Path, model: Any) -> Any:
    """transformers' model, with the weights that a GGUF file decodes to."""
    import gguf
    import torch

    reference = model.reference().requires_grad_(False)
    parameters = _by_gguf_name(reference)
    for tensor in gguf.GGUFReader(path).tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        parameters[tensor.name].copy_(torch.tensor(values))
    return reference


def _by_gguf_name(reference: Any) -> dict[str, Any]:
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, reference.config.num_hidden_layers)
    return {names.get_name(name, [".weight"]): each for name, each in reference.named_parameters()}


def llama_bench(path: Path, prompt: int, answer: int, threads: int) -> tuple[float, float]:
    """Tokens a second for a prompt, and for an answer that follows one."""

    def rate(read: int, written: int, depth: int) -> float:
        sizes = {"-p": read, "-n": written, "-d": depth, "-t": threads, "-r": 1}
        options = [str(word) for pair in sizes.items() for word in pair]
        printed = subprocess.check_output(["llama-bench", "-m", path, "-o", "json", *options])
        return json.loads(printed)[0]["avg_ts"]

    return rate(prompt, 0, 0), rate(0, answer, prompt)
