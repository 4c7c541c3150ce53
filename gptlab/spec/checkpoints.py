"""Where pretrained weights live: a hub repository or a folder."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.errors import GptlabError

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)")
WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
# What transformers assumes where a config is silent, and the other names that it accepts.
DEFAULTS = {"n_embd": 768, "n_layer": 12, "n_head": 12}
ALIASES = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
    "n_vocab": "vocab_size",
}
UNSUPPORTED = {
    "add_cross_attention": "cross-attention needs an encoder",
    "pruned_heads": "transformers no longer loads pruned heads",
    "quantization_config": "start from the uncompressed checkpoint",
    "auto_map": "it asks for remote code, which gptlab never runs",
}


@dataclass(frozen=True)
class Checkpoint:
    source: str  # a hub name, or an absolute folder
    revision: str | None = None  # the hub's commit; a folder has none

    @property
    def name(self) -> str:
        return self.source if self.revision else Path(self.source).name

    def fingerprint(self) -> object:
        """Changes whenever the weights may have: any write moves a file's ctime."""
        if self.revision:
            return self
        found = [(file.name, file.stat()) for file in _weight_files(Path(self.source))]
        return self, [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in found]

    def contents(self) -> dict[str, bytes]:
        """A folder's config and weights, for a machine that cannot see it."""
        folder = Path(self.source)
        wanted = [*_weight_files(folder), folder / "config.json", *folder.glob("*.index.json")]
        return {file.name: file.read_bytes() for file in wanted}

    def load(self, config: Any) -> Any:
        import torch
        from transformers import GPT2LMHeadModel

        try:
            model, report = GPT2LMHeadModel.from_pretrained(
                self.source,
                revision=self.revision or "main",
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
            )
        except Exception as error:  # the hub, safetensors and pickle each raise their own
            raise GptlabError(f"Cannot load the weights of {self.source}: {error}") from error
        if missing := sorted(report["missing_keys"]):  # transformers would make them up
            raise GptlabError(
                f"{self.source} lacks {len(missing)} weights that its config calls for, "
                f"such as {missing[0]}: check that the two belong together."
            )
        return model

    def tokenizer(self) -> Any:
        """The checkpoint's tokenizer, or `None` if it has none."""
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(
                self.source, revision=self.revision or "main", trust_remote_code=False
            )
        except (OSError, ValueError, ImportError):
            return None
        # With no vocabulary file, transformers returns a tokenizer of special tokens alone.
        return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) else None


def read(source: files.AnyPath) -> tuple[dict[str, Any], Checkpoint | None]:
    path = files.absolute(source)
    if path.is_dir():
        config = _config(path / "config.json")
        _weight_files(path)
        return config, Checkpoint(str(path))
    if os.path.exists(path) or not (isinstance(source, str) and HUB_NAME.fullmatch(source)):
        return _config(path), None
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(source, "config.json"))
    except Exception as error:
        raise GptlabError(
            f"{source!r} is no folder here, and the hub did not give it ({type(error).__name__}). "
            "Check the name and the network, or pass a local folder."
        ) from error
    return _config(path), Checkpoint(source, revision=path.parent.name)


def _weight_files(folder: Path) -> list[Path]:
    found = sorted(file for pattern in WEIGHT_FILES for file in folder.glob(pattern))
    if not found:
        raise GptlabError(
            f"{folder} has no model.safetensors or pytorch_model.bin. "
            "For random weights, pass the config.json itself."
        )
    return found


def _config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(files.read_text(path, limit_mb=16))
    except (ValueError, RecursionError) as error:
        raise GptlabError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise GptlabError(f"{path} is not a model's config.json: it should hold one object.")
    # Old configs have no model_type, and fine-tunes invent their own.
    kind = config.get("model_type")
    is_gpt2 = str(kind).startswith("gpt2") or "GPT2LMHeadModel" in str(config.get("architectures"))
    if not (is_gpt2 or (kind is None and "n_embd" in config)):
        raise GptlabError(
            f"{path} is not a GPT-2 config (its model_type is {kind!r}). "
            "For another architecture, pass the torch module to convert, with inputs=."
        )
    for key, reason in UNSUPPORTED.items():
        if config.get(key):
            raise GptlabError(f"{path} sets {key}, which is not supported: {reason}.")
    aliased = {name: config[alias] for alias, name in ALIASES.items() if alias in config}
    merged = DEFAULTS | {"n_positions": config.get("n_ctx", 1024)} | config | aliased
    return {key: _plain(value) for key, value in merged.items()}


def _plain(value: Any) -> Any:
    """Some JSON writers spell 768 as 768.0."""
    return int(value) if isinstance(value, float) and value > 1 and value.is_integer() else value
