"""Reading a `config.json`, and the settings that several families share, such as RoPE's."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gptlab import files
from gptlab.errors import GptlabError, refusing, require_choice, whole_number

Config = dict[str, Any]

COUNT = re.compile(r"^(n|num|max)_|_(size|dim|window|pattern|scalar|id)$")  # keys of counts
FULL = "full_attention"
SLIDING = "sliding_attention"
MAX_LAYERS = 1_000_000
_TABLE = files.read_table("models/configs.toml")
ACTIVATIONS = _TABLE["activations"]
UNSUPPORTED = _TABLE["unsupported"]
NEEDS = _TABLE["rope_needs"]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


def read_config(path: Path) -> Config:
    with refusing((ValueError, RecursionError), f"{path} is not valid JSON"):
        config = json.loads(files.read_text(path, limit_mb=16))
    if not isinstance(config, dict):
        raise GptlabError(f"{path} is not a model's config.json: it should hold one object.")
    for key, value in config.items():  # some JSON writers give 768 as 768.0
        if COUNT.search(key) and isinstance(value, float) and value.is_integer():
            config[key] = int(value)
    return config


def require_supported(config: Config) -> None:
    for key, reason in UNSUPPORTED.items():
        if config.get(key):
            raise GptlabError(f"{key} is not supported: {reason}.")
    if config.get("is_causal") is False:
        raise GptlabError("is_causal=false is not supported: a token must not see later ones.")


def all_layers(config: Config) -> range:
    return range(whole_number("n_layer", config["num_hidden_layers"], most=MAX_LAYERS))


def for_each_layer(config: Config, key: str, choices: tuple[object, ...]) -> list[Any]:
    """A setting that lists one of `choices` for each layer."""
    values = config[key]
    count = len(all_layers(config))
    if not isinstance(values, list) or len(values) != count:
        raise GptlabError(f"{key} must have one entry for each of the {count} layers.")
    for value in values:
        require_choice(f"An entry of {key}", value, choices)
    return values


def layers_of_type(config: Config, kind: str, rule: Callable[[int], bool]) -> tuple[int, ...]:
    """The layers of a `kind` other than full attention. With no `layer_types`, `rule` decides."""
    if config.get("layer_types") is None:
        return tuple(filter(rule, all_layers(config)))
    types = for_each_layer(config, "layer_types", (FULL, kind))
    return tuple(layer for layer, each in enumerate(types) if each == kind)


class Rope(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    rope_type: str = "default"
    rope_theta: Positive = 10_000.0
    partial_rotary_factor: Fraction | None = None
    factor: Positive | None = None
    original_max_position_embeddings: int | None = None
    low_freq_factor: Positive | None = None
    high_freq_factor: Positive | None = None
    attention_factor: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool | None = None

    @classmethod
    def of(cls, parameters: Any) -> "Rope":
        """Read a dict as in a config.json, where `type` is an old name of `rope_type`."""
        if isinstance(parameters, Rope):
            return parameters
        if isinstance(parameters, dict):
            parameters = dict(parameters)
            parameters.setdefault("rope_type", parameters.pop("type", "default"))
            require_choice("rope_type", parameters["rope_type"], NEEDS)
        with refusing(msgspec.ValidationError, "rope_parameters cannot be used"):
            rope = msgspec.convert(parameters, cls, strict=False)
        for name in NEEDS[rope.rope_type]:
            if getattr(rope, name) is None:
                raise GptlabError(f"{name} of the {rope.rope_type} RoPE is missing: add it.")
        return rope

    @property
    def fraction(self) -> float:
        """The share of a head's channels in RoPE's tables. "proportional" pads its own to all."""
        if self.partial_rotary_factor is None or self.rope_type == "proportional":
            return 1.0
        return self.partial_rotary_factor

    @property
    def parameters(self) -> Config:
        values = msgspec.structs.asdict(self)
        return {name: value for name, value in values.items() if value is not None}

    def __repr__(self) -> str:
        return repr(self.parameters)


def read_rope(config: Config) -> Config:
    """RoPE's settings in a config. Older configs keep some of them beside `rope_scaling`."""
    older = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    rope = older | as_dict(config.get("rope_scaling") or config.get("rope_parameters"))
    if "original_max_position_embeddings" in config:  # transformers prefers the outer one
        rope["original_max_position_embeddings"] = config["original_max_position_embeddings"]
    return known(rope)


def known(rope: Config) -> Config:
    """RoPE's settings, without the keys that transformers ignores, such as `finetuned`."""
    return {key: value for key, value in rope.items() if key in ("type", *Rope.__struct_fields__)}


def as_dict(rope: Any) -> Config:
    if not isinstance(rope, dict | None):
        raise GptlabError(f"rope_parameters and rope_scaling must be objects, not {rope!r}.")
    return rope or {}
