"""A Llama at 4 bits as others make it: ExecuTorch's own recipe, and llama.cpp's Q4_0."""

import json
import resource
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

CONTEXT, PREFILL = 512, 128
KEPT = platformdirs.user_cache_path("gptlab-bench")


class Built(NamedTuple):
    path: Path
    cpu_seconds: float


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def recipe(model: Any) -> Built:
    """`export_llm` takes a quarter of an hour, so its file is built once and kept with its time."""
    path = KEPT / f"{model.stem}-8da4w-{version('executorch')}.pte"
    record = path.with_suffix(".json")
    if not record.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            settings = _recipe_settings(model, Path(folder), path)
            Path(folder, "recipe.yaml").write_text(json.dumps(settings))
            command = [sys.executable, "-m", "executorch.extension.llm.export.export_llm"]
            before = children_cpu_seconds()
            subprocess.run([*command, "--config", "recipe.yaml"], cwd=folder, check=True)
        record.write_text(json.dumps(children_cpu_seconds() - before))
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
