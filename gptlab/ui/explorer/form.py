"""The explorer's form: widgets in, a model, a shape and options out."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ipywidgets as widgets
import msgspec
from traitlets import TraitError

from gptlab import formats
from gptlab.errors import GptlabError, numbers_in
from gptlab.files import read_table
from gptlab.fit.budget import NAMES, Budget
from gptlab.formats import DEFAULT, Format, LoadOptions, format_of, make_request
from gptlab.models import AnyFamily, Model
from gptlab.spec.request import DEFAULTS, OPTIONS, TARGETS, Request
from gptlab.spec.shapes import Buckets, Enumerated, Range, Shape, Static
from gptlab.text import prompts
from gptlab.ui.display import WIDGETS, make_widgets, render
from gptlab.ui.names import short

SMALL_GPT2 = "A small GPT-2"  # The readings from a phone in `data/` are of this model.
OWN_CHECKPOINT = "Another checkpoint…"
PRESETS: dict[str, Model] = msgspec.convert(
    read_table("ui/explorer/presets.toml"), dict[str, AnyFamily]
)
HEADS = ("n_head", "n_kv_head")
SIZES = ("n_embd", "n_layer", "vocab_size", *HEADS)
REACH = {"n_embd": 2048, "n_layer": 48, "vocab_size": 1_000_000}  # A checkpoint may go higher.
STRATEGIES = WIDGETS["strategies"]


class Form:
    """`base` is the preset or checkpoint that was picked. Other sizes give random weights."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self.changed = changed
        self.fields = _make_fields()
        self.rows: dict[str, widgets.VBox] = {}
        self._is_adjusting = False
        self._lock = threading.RLock()
        for name, field in self.fields.items():
            field.layout.width = "auto"
            field.style.description_width = "78px"
            field.observe(lambda _, name=name: self._on_change(name), "value")
            help = widgets.HTML(render("explorer.help", WIDGETS["form"][name]["help"]))
            self.rows[name] = widgets.VBox([field, help])
        more = widgets.Accordion([self._columns("more")], titles=["More settings"])
        style = widgets.HTML(render("explorer.style"))
        self.box = widgets.VBox([self._columns("main"), more, style]).add_class("gptlab-form")
        self.start_from(PRESETS[SMALL_GPT2])

    def _columns(self, group: str) -> widgets.Box:
        columns = [[self.rows[name] for name in names] for names in WIDGETS["columns"][group]]
        layout = {"flex": "1 1 250px", "margin": "0 8px 0 0"}
        boxes = [widgets.VBox(column, layout=layout) for column in columns]
        return widgets.Box(boxes, layout={"flex_flow": "row wrap"})

    def __getitem__(self, name: str) -> Any:
        return self.fields[name].value

    # These properties read the form. Each raises a `GptlabError` if its fields make no sense.

    @property
    def model(self) -> Model:
        if self.base is None:
            raise GptlabError("Name a checkpoint, and press Enter.")
        base, decoder = self.base, self.base.decoder
        sizes = {name: self[name] for name in SIZES if name in base.settings}
        sizes["n_inner"] = _number(self["n_inner"], "MLP width") or self._following_inner
        if all(size == getattr(decoder, name) for name, size in sizes.items()):
            return base
        return base.replace(checkpoint=None, **sizes)

    @property
    def shape(self) -> Shape:
        if self["strategy"] == "static":
            return Static(self["length"])
        if self["strategy"] == "range":
            return Range(self["shortest"], self["length"], _number(self["default"], "default"))
        lengths = tuple(_numbers(self["lengths"], "lengths"))
        return Buckets(lengths) if self["strategy"] == "buckets" else Enumerated(lengths)

    @property
    def budget(self) -> Budget:
        units = self["compute_units"] if self.format.has_compute_units else ""
        return Budget.of(self["budget"].strip() or None, self["app_mb"] or None, units or None)

    @property
    def options(self) -> dict[str, Any]:
        """The options of `convert` that are not at their defaults."""
        chosen = {name: self[name] for name in OPTIONS if name in self.fields}
        if not self["kv_cache"]:
            del chosen["prefill"]
        return {k: value for k, value in chosen.items() if value not in ("", getattr(DEFAULTS, k))}

    @property
    def run_options(self) -> dict[str, Any]:
        return self.options | {"runtime": self["runtime"], "prompt": self.prompt}

    @property
    def format(self) -> Format:
        return formats.FORMAT_OF_RUNTIME[self["runtime"]]

    @property
    def request(self) -> Request:
        self.format.runtime_for(LoadOptions(self["runtime"]))
        return make_request(self.model, self.shape, format=self.format.name, **self.options)

    @property
    def prompt(self) -> str | None:
        if self._takes_text:
            return self["text"] or None
        if not self["ids"].strip():
            return None
        prompts.encode(self["ids"], vocab_size=self["vocab_size"])
        return str(self["ids"])

    def prompt_error(self) -> GptlabError | None:
        try:
            _ = self.prompt
        except GptlabError as error:
            return error
        return None

    @property
    def is_resized(self) -> bool:
        try:
            return self.model is not self.base
        except GptlabError:
            return self.base is not None

    @property
    def _takes_text(self) -> bool:
        return self._has_tokenizer and not self.is_resized

    @property
    def _following_inner(self) -> int:
        assert self.base
        return max(1, int(self["n_embd"]) * self.base.decoder.n_inner // self.base.decoder.n_embd)

    # These methods set the form from code.

    def start_from(self, base: Model | None, has_tokenizer: bool = True) -> None:
        self.base = base
        self._picked: dict[str, int] = {}  # The user chose these numbers of heads.
        self._has_tokenizer = bool(base and base.checkpoint and has_tokenizer)
        with self._adjusting():
            if base:
                self.fields["length"].max = base.n_positions
                self.fields["n_inner"].value = ""
                for name in SIZES:
                    self._set_size(name, getattr(base.decoder, name))

    def reset_sizes(self) -> None:
        self.start_from(self.base, self._has_tokenizer)
        self.changed("n_embd")

    def adopt(self, request: Request) -> None:
        """Take the shape and options of a suggested package."""
        assert request.shape
        values = msgspec.structs.asdict(request.options) | {"graph": None}
        if request.options.precision == format_of(request).precisions[0]:
            values["precision"] = None
        values["runtime"] = format_of(request).runtime_for(LoadOptions()).name
        if request.options.prefill:  # The request's chunk may have been cut to its context.
            values["prefill"] = 32
        if isinstance(request.shape, Buckets):
            values |= {"strategy": "buckets", "lengths": ", ".join(map(str, request.shape.lengths))}
        elif isinstance(shape := request.shape, Range):
            values |= {"strategy": "range", "length": shape.upper, "shortest": shape.lower}
            values["default"] = str(shape.default)
        else:
            values |= {"strategy": "static", "length": request.shape.longest}
        self._fill({name: "" if value is None else value for name, value in values.items()})

    def saved(self) -> dict[str, Any]:
        values = {name: field.value for name, field in self.fields.items()}
        base = msgspec.to_builtins(self.base)
        return {"values": values, "base": base, "has_tokenizer": self._has_tokenizer}

    def restore(self, saved: dict[str, Any]) -> None:
        with suppress(msgspec.ValidationError, GptlabError):  # The form then stays as it is.
            base = msgspec.convert(saved.get("base"), AnyFamily | None)
            values = msgspec.convert(saved.get("values"), dict[str, Any])
            self.start_from(base, bool(saved.get("has_tokenizer")))
            self._fill(values)

    def _fill(self, values: dict[str, Any]) -> None:
        for name in [*SIZES, *self.fields]:  # The width decides which heads are on offer.
            if name in HEADS and isinstance(values.get(name), int) and values[name] != self[name]:
                self._picked[name] = values[name]
            if name in values:
                with self._adjusting(), suppress(TraitError):  # A choice may no longer exist.
                    self.fields[name].value = values[name]

    def _set_size(self, name: str, size: int) -> None:
        field = self.fields[name]
        if name in REACH:
            field.max = max(size, REACH[name])
            field.min = min(size, field.min)
        else:
            field.options = [size]
        field.value = size

    # These methods keep the form consistent.

    def _on_change(self, name: str) -> None:
        with self._lock:  # A job may be adjusting the form, and this change is not one of its own.
            if self._is_adjusting:
                return
        if name in HEADS:
            self._picked[name] = self[name]
        if name in ("preset", "checkpoint"):
            self.start_from(PRESETS.get(self["preset"]))
        with self._adjusting():
            if name == "kv_cache" and self["kv_cache"]:
                self.fields["prefill"].value = self["prefill"] or 32
        self.changed(name)

    @contextmanager
    def _adjusting(self) -> Iterator[None]:
        """Changes made inside are not the user's. Afterwards, the form is made consistent."""
        with self._lock:
            self._is_adjusting = True
            try:
                yield
                self._offer_heads()
                self._show_what_applies()
            finally:
                self._is_adjusting = False

    def _offer_heads(self) -> None:
        if not self.base:
            return
        decoder = self.base.decoder
        width = self["n_embd"]
        # RoPE rotates pairs of channels, in the same fraction of a head whatever its width.
        step = 2 * decoder.head_dim // decoder.rotary_dim if decoder.rotary_dim else 1
        heads = [n for n in range(1, 65) if width % (step * n) == 0]
        if width == decoder.n_embd:
            heads.append(decoder.n_head)
        self._offer("n_head", heads or [1], decoder.n_head)
        divisors = [n for n in range(1, self["n_head"] + 1) if self["n_head"] % n == 0]
        self._offer("n_kv_head", divisors, decoder.n_kv_head)
        self.fields["n_inner"].placeholder = str(self._following_inner)

    def _offer(self, name: str, choices: list[int], usual: int) -> None:
        """Select the choice nearest to the user's own, or to `usual` until the user picks one."""
        wanted = self._picked.get(name, usual)
        self.fields[name].options = sorted(set(choices))
        self.fields[name].value = min(choices, key=lambda n: abs(n - wanted))

    def _show_what_applies(self) -> None:
        hidden = set().union(*STRATEGIES.values()).difference(STRATEGIES[self["strategy"]])
        hidden.add("ids" if self._takes_text else "text")
        if self["preset"] != OWN_CHECKPOINT:
            hidden.add("checkpoint")
        if not self.base:
            hidden.update([*SIZES, "n_inner"])
        elif "n_kv_head" not in self.base.settings:
            hidden.add("n_kv_head")
        if not self["kv_cache"]:
            hidden.add("prefill")
        if not self.format.has_compute_units:
            hidden.add("compute_units")
        for name, row in self.rows.items():
            row.layout.display = "none" if name in hidden else None


def _make_fields() -> dict[str, Any]:
    """Make the form's widgets, with the choices that other modules define."""
    fields = make_widgets("form")
    fields["budget"].options = NAMES
    menus = {
        "preset": [(short(name), name) for name in [*PRESETS, OWN_CHECKPOINT]],
        "weights": [("as is", ""), *((name, name) for name in DEFAULT.compressions)],
        "target": [("oldest possible", ""), *((name, name) for name in TARGETS)],
        "runtime": list(formats.RUNTIMES),
    }
    for name, options in menus.items():
        fields[name].options = options
        fields[name].index = 0
    fields["runtime"].value = DEFAULT.runtime_for(LoadOptions()).name
    return fields


def _numbers(text: str, what: str) -> list[int]:
    if not re.fullmatch(r"[0-9\s,;]*", text):
        raise GptlabError(f"Type the {what} in whole numbers, like 16 or 64, not {text!r}.")
    # A comma with no space is unclear where it could be a thousands mark, as in 1,024.
    if re.search(r"\b\d,\d{3}\b|,0", text) or (", " in text and re.search(r"\d,\d{3}\b", text)):
        raise GptlabError(f"The commas in {text!r} are unclear: write a list as 128, 512, 1024.")
    return numbers_in(text)


def _number(text: str, what: str) -> int | None:
    numbers = _numbers(text.replace(",", ""), what)
    if len(numbers) > 1:
        raise GptlabError(f"Type one number for the {what}, not {text!r}.")
    return numbers[0] if numbers else None
