"""A model, described but not built: settings, and a seed or a checkpoint for the weights."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from msgspec import Struct, structs

from gptlab import workers
from gptlab.errors import GptlabError, positive_number, refusing, require_choice, whole_number
from gptlab.files import MB, AnyPath
from gptlab.models import tensors
from gptlab.models.checkpoints import Checkpoint, locate
from gptlab.models.configs import (
    ACTIVATIONS,
    FULL,
    MAX_LAYERS,
    SLIDING,
    Config,
    Rope,
    read_rope,
    require_supported,
)
from gptlab.models.decoder import Decoder, Part
from gptlab.models.tokenizer import load_tokenizer

Settings = dict[str, str | int | float | bool | None]

MAIN_SIZES = {"n_embd": "w", "n_layer": "l", "n_head": "h", "n_inner": "i"}  # and their letters
LEAST = {"seed": 0, "n_positions": 2, "vocab_size": 2, "conv_width": 2}  # for the others, 1
LAYER_LISTS = ("windowed_layers", "unrotated_layers", "conv_layers")  # settings that list layers
SAVE_IT = (
    'Save the model first, with `model.save_pretrained("my-model"); '
    'model = gl.from_pretrained("my-model")`. For text, save its tokenizer there too'
)


class Model(Struct, frozen=True, kw_only=True, tag=True):
    """The base of every family. A family's name and fields are part of the saved formats."""

    FAMILY: ClassVar[str]  # its name for people
    MODEL_TYPE: ClassVar[str]  # as in config.json
    ARCHITECTURE: ClassVar[str]  # transformers' class
    BODY: ClassVar[str] = "model"  # the prefix of tensor names, which some checkpoints leave out
    # Each role's name in a checkpoint, where {} is the layer. Roles with one name are fused.
    TENSORS: ClassVar[dict[str, str]]
    TRANSPOSED: ClassVar[tuple[str, ...]] = ()  # the roles that are stored as [inputs, outputs]
    ASSUMED: ClassVar[Config] = {}  # what transformers assumes where a config is silent
    RENAMED: ClassVar[dict[str, str]] = {  # config.json's names for settings
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_kv_head": "num_key_value_heads",
        "n_inner": "intermediate_size",
        "n_positions": "max_position_embeddings",
    }
    HEADS_DIVIDE_WIDTH: ClassVar[bool] = True  # transformers insists, even if head_dim is given
    IS_PUBLIC: ClassVar[bool] = False  # whether gptlab exports the family by name
    TRACES: ClassVar[bool] = False  # whether coremltools converts a trace of it correctly

    checkpoint: Checkpoint | None = None

    if TYPE_CHECKING:  # each family declares these, in its own order and with its own defaults
        n_layer: int = 0
        vocab_size: int = 0
        n_positions: int = 0
        seed: int = 0

    # A family defines `decoder`, and overrides the next methods where it is unusual.

    @property
    def decoder(self) -> Decoder:
        raise NotImplementedError

    @classmethod
    def reads(cls, config: Config) -> bool:
        return config.get("model_type") == cls.MODEL_TYPE

    @classmethod
    def standardise(cls, config: Config) -> Config:
        """Mend a checkpoint's config, so that transformers accepts it too."""
        return config

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        """The settings that no single key of a config gives."""
        has_rope = "rope_parameters" in cls.__struct_fields__
        return {"rope_parameters": read_rope(config)} if has_rope else {}

    def config(self) -> Config:
        """The config.json for these settings, with every unset size filled in."""
        decoder = self.decoder
        config: Config = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"])
        for name, key in self._config_keys().items():
            value = getattr(decoder, name, getattr(self, name))
            config[key] = value.parameters if isinstance(value, Rope) else value
        if "windowed_layers" in config:
            kinds = map(decoder.kind, range(decoder.n_layer))
            config["layer_types"] = [SLIDING if kind.is_windowed else FULL for kind in kinds]
        return {key: value for key, value in config.items() if key not in LAYER_LISTS}

    def would_list(self, listed: tuple[int, ...], layer: int) -> bool:
        """Whether `layer` belongs in a list of layers, once `replace` changes `n_layer`.

        Layers that are added repeat the pattern of the others.
        """
        return layer % self.n_layer in listed

    def checkpoint_names(self, name: str) -> list[str]:
        """The names under which a checkpoint may keep a tensor of `TENSORS`."""
        return [f"{self.BODY}.{name}", name]

    def rows(self, part: Part) -> slice | list[int]:
        """The rows of the checkpoint's tensor that are this part's. Fused parts lie in order."""
        decoder = self.decoder
        roles = decoder.roles(part.layer)
        name = self.TENSORS[part.role]
        fused = [role for role in self.TENSORS if role in roles and self.TENSORS[role] == name]
        start = 0
        for role in fused[:-1]:
            end = start + decoder.shapes[role][0]
            if role == part.role:
                return slice(start, end)
            start = end
        return slice(start, None)  # so that a tensor with too many rows is noticed

    # All families share the rest.

    def __post_init__(self) -> None:
        for field in _fields(type(self)):
            value = _checked(field.name, field.type, getattr(self, field.name))
            structs.force_setattr(self, field.name, value)
        sizes = structs.asdict(self)
        if self.HEADS_DIVIDE_WIDTH or not sizes["head_dim"]:
            _require_divisible(sizes, "n_embd", "n_head")
        if sizes.get("n_kv_head"):
            _require_divisible(sizes, "n_head", "n_kv_head")
        self.decoder.require_consistent()

    @classmethod
    def from_pretrained(cls, source: AnyPath) -> Self:
        """Like `gptlab.from_pretrained`, but for this family alone."""
        config, checkpoint = locate(source)
        if not cls.reads(config):
            raise GptlabError(
                f"{source} is not a {cls.__name__} but a {config.get('model_type')!r}: "
                "gl.from_pretrained takes the other families."
            )
        return cls.from_config(config, checkpoint, source)

    @classmethod
    def from_config(cls, config: Config, checkpoint: Checkpoint | None, source: AnyPath) -> Self:
        with refusing((GptlabError, ArithmeticError), f"In the config of {source}"):
            config = cls.ASSUMED | cls.standardise(config)
            require_supported(config)
            given = {name: config[key] for name, key in cls._config_keys().items() if key in config}
            model = cls(**given | cls.derived_settings(config), checkpoint=checkpoint)
        # A hub model's weights are not fetched yet, so `current` looks at its head.
        return model._with_stored_head() if checkpoint and checkpoint.folder else model

    def _with_stored_head(self) -> Self:
        """transformers does not tie a head that was trained apart, whatever the config says."""
        if not (self.checkpoint and self.decoder.tied_head):
            return self
        if not tensors.differ(
            self.checkpoint, self.weight_names("embedding"), self.weight_names("head")
        ):
            return self
        return self.replace(tie_word_embeddings=False)

    def weight_names(self, role: str) -> list[str]:
        return self.checkpoint_names(f"{self.TENSORS[role]}.weight")

    @classmethod
    def _config_keys(cls) -> dict[str, str]:
        names = [name for name in cls.__struct_fields__ if name not in ("seed", "checkpoint")]
        return {name: cls.RENAMED.get(name, name) for name in names}

    def module_name(self, part: Part) -> str:
        return self.TENSORS[part.role].format(part.layer)

    def tensor_names(self) -> set[str]:
        """Every name under which a checkpoint may keep a tensor that the model uses."""
        decoder = self.decoder
        names = set()
        for part in [*decoder.parts, Part("head")]:  # a tied head may be stored too
            for kind in ("weight", "bias") if part.role in decoder.biased else ("weight",):
                names.update(self.checkpoint_names(f"{self.module_name(part)}.{kind}"))
        return names

    def whole_tensor(self, read: Callable[[str], Any], part: Part, kind: str = "weight") -> Any:
        """A view, outputs first, of the tensor that holds a part's weight or bias."""
        tensor = read(f"{self.module_name(part)}.{kind}")
        return tensor.t() if part.role in self.TRANSPOSED else tensor

    def tensor(self, read: Callable[[str], Any], part: Part, kind: str = "weight") -> Any:
        """A part's weight or bias. `read` gives a checkpoint's tensor for a name."""
        return self.whole_tensor(read, part, kind)[self.rows(part)]

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings, which are checked as new ones are."""
        values = structs.asdict(self) | changes
        layers = range(whole_number("n_layer", values["n_layer"], most=MAX_LAYERS))
        for name in (values.keys() - changes.keys()) & set(LAYER_LISTS):
            values[name] = tuple(layer for layer in layers if self.would_list(values[name], layer))
        return type(self)(**values)

    def current(self) -> Self:
        """This model, with the weights and the tokenizer that its folder has now."""
        if self.checkpoint and self.checkpoint.revision:
            return self._with_stored_head()
        if not (self.checkpoint and self.checkpoint.folder):
            return self
        source = self.checkpoint.source
        now = self.from_config(self.checkpoint.config(), self.checkpoint.current(), source)
        if now.differing_setting(self):
            raise GptlabError(
                f"The config in {source} has changed since it was read: "
                "call gl.from_pretrained again, and convert that."
            )
        return structs.replace(self, checkpoint=now.checkpoint)

    def differing_setting(self, other: "Model") -> str | None:
        ours, theirs = (asdict(each.decoder) | {"n_positions": None} for each in (self, other))
        return next((name for name in ours if ours[name] != theirs[name]), None)

    def require_match(self, original: "Model", what: str) -> None:
        """Refuse unless this model, as its files are now, is the one that `what` was made from."""
        now = self.current()
        difference = now.differing_setting(original)
        if now.checkpoint and original.checkpoint:
            difference = difference or now.checkpoint.differing_part(original.checkpoint)
        elif now.checkpoint or original.checkpoint:  # the other's are random
            difference = difference or "weights"
        if difference:
            raise GptlabError(
                f"{what} was made from a model that differs in its {difference} from {self}, "
                "as that is now: use the model that it was made from, or convert this one again."
            )

    def reference(self) -> Any:
        """transformers' model with these weights, in fp32 and ready to evaluate."""
        what = f"{self} has {self.parameters:,} parameters. Building it"
        workers.require_room(4 * self.parameters, what)
        architecture = self.architecture()
        if self.checkpoint:  # with its own config, so that a setting that gptlab misreads shows up
            own = self.standardise(self.checkpoint.config())
            config = architecture.config_class.from_dict(own)
            return tensors.load(self.checkpoint, architecture, config, self.tensor_names()).eval()
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            return architecture(architecture.config_class(**self.config())).eval()

    def architecture(self) -> Any:
        with quiet_logging():  # transformers may import torchao, which logs warnings
            import transformers

            return getattr(transformers, self.ARCHITECTURE)

    def tokenizer(self) -> Any:
        """transformers' tokenizer, or `None` if the weights are random or came without one."""
        if not (self.checkpoint and self.checkpoint.has_tokenizer()):
            return None
        with quiet_logging():
            return load_tokenizer(self.checkpoint)

    @property
    def parameters(self) -> int:
        return self.decoder.parameters

    @property
    def settings(self) -> Settings:
        """The settings as the columns of a study's table."""
        values = structs.asdict(self) | {"n_inner": self.decoder.n_inner}
        del values["checkpoint"]
        return {
            name: value if isinstance(value, str | int | float | None) else str(value)
            for name, value in values.items()
        }

    def fingerprint(self) -> object:
        """Everything that decides the weights."""
        return self.MODEL_TYPE, self.settings, self.checkpoint and self.checkpoint.fingerprint()

    @property
    def stem(self) -> str:
        """The start of a saved package's name."""
        if self.checkpoint:
            return Path(self.checkpoint.name).name
        sizes = [f"{name}_{self.settings[name]}" for name in MAIN_SIZES]
        return "_".join([type(self).__name__.lower(), *sizes])

    @property
    def title(self) -> str:
        """Its name for people. Studies and readings use `str(model)`, and are matched by that."""
        if self.checkpoint:
            return self.stem
        width, layers = self.decoder.n_embd, self.decoder.n_layer
        return f"{self.FAMILY}, {width} wide, {layers} {'layer' if layers == 1 else 'layers'}"

    def _unusual(self) -> list[str]:
        """The settings beyond the main sizes that differ from their defaults."""
        return [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in _fields(type(self))
            if field.name not in MAIN_SIZES and getattr(self, field.name) != field.default
        ]

    def __str__(self) -> str:
        if self.checkpoint:
            return self.checkpoint.name
        sizes = [f"{getattr(self.decoder, name)}{letter}" for name, letter in MAIN_SIZES.items()]
        return " ".join([type(self).__name__.lower(), *sizes, *self._unusual()])

    def __repr__(self) -> str:
        if self.checkpoint:
            return f"from_pretrained({self.checkpoint.source!r})"
        sizes = [f"{name}={getattr(self.decoder, name)}" for name in MAIN_SIZES]
        return f"{type(self).__name__}({', '.join(sizes + self._unusual())})"

    def as_code(self) -> str:
        """Python that assigns this model to `model`, after `import gptlab as gl`."""
        if self.checkpoint or self.IS_PUBLIC:
            return f"model = gl.{self!r}"
        family = type(self)
        return f"from {family.__module__} import {family.__name__}\nmodel = {self!r}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        size = f"{self.parameters:,} parameters, {2 * self.parameters / MB:,.1f} MB in fp16"
        printer.text(f"{self!r}: {size} (planned)")


_fields = functools.cache(structs.fields)  # `fields` reads every annotation at each call


def _checked(name: str, annotation: Any, value: Any) -> Any:
    """A setting's value as its declared type. A value that cannot be one is refused."""
    if annotation is int or (annotation == int | None and value is not None):
        return whole_number(name, value, LEAST.get(name, 1))
    if annotation is float or (annotation == float | None and value is not None):
        return positive_number(name, value)
    if annotation is bool:
        require_choice(name, value, (True, False))
        return bool(value)
    if name in ("hidden_act", "activation_function"):
        require_choice(name, value, ACTIVATIONS)
    return Rope.of(value) if annotation is Rope else value


def _require_divisible(sizes: dict[str, int], name: str, by: str) -> None:
    size = sizes[name]
    if size % sizes[by]:
        divisors = ", ".join(str(n) for n in range(1, 65) if size % n == 0)
        raise GptlabError(
            f"{name} ({size}) must be divisible by {by} ({sizes[by]}): try {divisors} for {by}."
        )


def require_model(model: object, name: str = "The first argument") -> None:
    if not isinstance(model, Model):
        what = f"a model from gl.from_pretrained, gl.GPT2 or gl.Llama, not a {type(model).__name__}"
        remedy = SAVE_IT if hasattr(model, "save_pretrained") else "gl.convert takes a torch module"
        raise GptlabError(f"{name} must be {what}. {remedy}.")


@contextmanager
def quiet_logging() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
