"""A GPT-2, described but not built."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any

from gptlab import workers
from gptlab.errors import GptlabError, positive_number, require_choice, whole_number
from gptlab.files import MB, AnyPath
from gptlab.spec import checkpoints

SIZES = ("n_embd", "n_layer", "n_head", "n_inner", "vocab_size", "n_positions")
ACTIVATIONS = (
    *("gelu_new", "gelu", "gelu_10", "gelu_accurate", "gelu_fast", "gelu_python", "quick_gelu"),
    *("gelu_pytorch_tanh", "gelu_python_tanh", "relu", "relu2", "relu6", "leaky_relu", "silu"),
    *("swish", "hardswish", "mish", "sigmoid", "tanh", "linear"),
)


@dataclass(frozen=True, repr=False)
class GPT2:
    """Hyperparameters under transformers' names, and a seed or a checkpoint for the weights."""

    n_embd: int = 192
    n_layer: int = 1
    n_head: int = 6
    n_inner: int | None = None  # 4 × n_embd if unset
    vocab_size: int = 50257
    n_positions: int = 1024
    seed: int = 0
    _: KW_ONLY
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    reorder_and_upcast_attn: bool = False
    tie_word_embeddings: bool = True
    _checkpoint: checkpoints.Checkpoint | None = None

    def __post_init__(self) -> None:
        for name in (*SIZES, "seed"):
            if name != "n_inner" or self.n_inner is not None:
                least = {"seed": 0, "n_positions": 2, "vocab_size": 2}.get(name, 1)
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if self.n_embd % self.n_head:
            heads = ", ".join(str(n) for n in range(1, 65) if self.n_embd % n == 0)
            raise GptlabError(
                f"n_embd ({self.n_embd}) must be divisible by n_head ({self.n_head}): try {heads}."
            )
        require_choice("activation_function", self.activation_function, ACTIVATIONS)
        for item in fields(self):
            value = getattr(self, item.name)
            if item.type is bool:
                require_choice(item.name, value, (True, False))
            if item.type is float:
                object.__setattr__(self, item.name, positive_number(item.name, value))

    @classmethod
    def from_pretrained(cls, source: AnyPath) -> "GPT2":
        """From a hub name or a folder, or with random weights from a bare `config.json`.

        Only the config is read now. Weights are fetched when first needed; remote code never is.
        """
        config, checkpoint = checkpoints.read(source)
        known = {name: config[name] for name in SETTINGS if name in config and name != "seed"}
        try:
            return cls(**known, _checkpoint=checkpoint)
        except GptlabError as error:
            raise GptlabError(f"In the config of {source}: {error}") from None

    def reference(self) -> Any:
        """The transformers `GPT2LMHeadModel` with these weights, in fp32 and ready to evaluate."""
        what = f"{self} has {self.parameters:,} parameters. Building it"
        workers.require_room(4 * self.parameters, what)
        with _quiet():  # with the android extra, transformers imports torchao, which complains
            import torch
            from transformers import GPT2Config, GPT2LMHeadModel

        settings = {name: value for name, value in self.settings.items() if name != "seed"}
        last = self.vocab_size - 1
        config = GPT2Config(**settings, bos_token_id=last, eos_token_id=last)
        if self._checkpoint:
            return self._checkpoint.load(config).eval()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            return GPT2LMHeadModel(config).eval()

    @property
    def inner(self) -> int:
        return self.n_inner or 4 * self.n_embd

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS} | {"n_inner": self.inner}

    @property
    def parameters(self) -> int:
        width = self.n_embd
        embeddings = (self.vocab_size + self.n_positions) * width
        head = 0 if self.tie_word_embeddings else self.vocab_size * width
        norm = 2 * width
        attention = 4 * width * width + 4 * width
        mlp = 2 * width * self.inner + self.inner + width
        return embeddings + self.n_layer * (attention + mlp + 2 * norm) + norm + head

    @property
    def stem(self) -> str:
        """The start of a saved package's name, as the post spells it."""
        if self._checkpoint:
            return Path(self._checkpoint.source).name
        return "gpt2" + "".join(f"_{name}_{self.settings[name]}" for name in SIZES[:4])

    def fingerprint(self) -> object:
        """Everything that decides the weights."""
        return self.settings, self._checkpoint and self._checkpoint.fingerprint()

    def tokenizer(self) -> Any:
        return self._checkpoint and self._checkpoint.tokenizer()

    def _unusual(self) -> list[str]:
        """Settings beyond the four sizes that differ from their defaults."""
        changed = (name for name in SETTINGS[4:] if getattr(self, name) != getattr(GPT2, name))
        return [f"{name}={getattr(self, name)!r}" for name in changed]

    def __str__(self) -> str:
        if self._checkpoint:
            return self._checkpoint.name
        sizes = f"gpt2 {self.n_embd}w {self.n_layer}l {self.n_head}h {self.inner}i"
        return " ".join([sizes, *self._unusual()])

    def __repr__(self) -> str:
        if self._checkpoint:
            return f"GPT2.from_pretrained({self._checkpoint.source!r})"
        sizes = [f"{name}={self.settings[name]}" for name in SIZES[:4]]
        return f"GPT2({', '.join(sizes + self._unusual())})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        size = f"{self.parameters:,} parameters, {2 * self.parameters / MB:,.1f} MB in fp16"
        printer.text(f"{self!r}: {size} (planned)")


SETTINGS = tuple(item.name for item in fields(GPT2) if not item.name.startswith("_"))


def require_gpt2(model: object) -> None:
    if not isinstance(model, GPT2):
        raise GptlabError(
            f"The first argument must be a GPT2, not a {type(model).__name__}. "
            "For a model of your own, convert it, then measure the package."
        )


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
