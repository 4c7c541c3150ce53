"""The explorer's form: widgets in, and a request and a budget out."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from traitlets import TraitError

from gptlab.errors import GptlabError
from gptlab.fit import NAMES, Budget
from gptlab.formats import DEFAULT, FORMAT_OF_RUNTIME, FORMATS, Format, make_request
from gptlab.measurement.identity import FILLED_IN
from gptlab.models import AnyFamily, Model
from gptlab.spec import Buckets, Enumerated, Range, Request, Shape, Static
from gptlab.text import prompts
from gptlab.ui.explorer import sizes
from gptlab.ui.explorer.controls import offer
from gptlab.ui.explorer.fields import CHUNKS, RUNNABLE, WEIGHTS, make_fields
from gptlab.ui.explorer.layout import Layout
from gptlab.ui.explorer.presets import PRESETS, SMALL_GPT2
from gptlab.ui.explorer.typed import app_share, one_number, whole_numbers

HEADS = ("n_head", "n_kv_head")
SIZES = ("n_embd", "n_layer", "vocab_size", *HEADS)
# If two of these conflict, and the user changed neither, the later one is reset.
OPTIONS = "strategy kv_cache weights logits precision target graph print_shapes".split()


class Form:
    """`base` is the model that was picked. Other sizes give random weights.

    A property raises a `GptlabError` if its fields make no sense.
    """

    def __init__(self, changed: Callable[[str], None], lock: threading.RLock) -> None:
        """`changed` is called when the user changes something, with any news for them."""
        self.fields = fields = make_fields()
        self.edits = 0  # by the user, so that a slow job can tell whether it is still wanted
        self._changed = changed
        self._lock = lock
        self._is_adjusting = False
        self._choices: dict[str, Model | None] = {}  # a package has no model, and its path as key
        self._has_tokenizer: dict[str, bool] = {}  # for the checkpoints where that is known
        self._wanted: dict[str, int] = {}  # the heads to come back to, when the width allows
        self._set_aside: dict[str, dict[str, Any]] = {}  # the options for each platform
        self.base: Model = SMALL_GPT2
        self.layout = Layout(fields)
        fields["length"].value = 64
        fields["runtime"].value = _runtime_of(DEFAULT)
        for model in [*PRESETS, SMALL_GPT2]:
            self.start_from(model)
        for name, field in fields.items():
            field.observe(lambda _, name=name: self._on_change(name), "value")

    def __getitem__(self, name: str) -> Any:
        return self.fields[name].value

    @property
    def package(self) -> str | None:
        """The path of the user's own package, if that is chosen in place of a model."""
        return None if self._choices[self["preset"]] else str(self["preset"])

    @property
    def model(self) -> Model:
        return self.model_at(self["n_embd"], self["n_layer"])

    def model_at(self, width: int, layers: int) -> Model:
        if not sizes.heads_for(self.base.decoder, width):
            raise GptlabError(f"No number of heads suits a width of {width}: try a multiple of 16.")
        inner = one_number(self["n_inner"], "MLP width")
        inner = inner or sizes.inner_for(self.base.decoder, width)
        chosen = {"n_embd": width, "n_layer": layers, "vocab_size": self["vocab_size"]}
        return sizes.resized(self.base, chosen | self._heads_at(width) | {"n_inner": inner})

    def _heads_at(self, width: int) -> dict[str, int]:
        choices = sizes.heads_for(self.base.decoder, width) or [1]
        heads = sizes.nearest(choices, self._wanted["n_head"])
        shared = sizes.nearest(sizes.divisors(heads), self._wanted["n_kv_head"])
        return {"n_head": heads, "n_kv_head": shared}

    @property
    def is_resized(self) -> bool:
        try:
            return self.model is not self.base
        except GptlabError:
            return True

    @property
    def shape(self) -> Shape:
        if self["strategy"] == "static":
            return Static(self["length"])
        if self["strategy"] == "range":
            return Range(self["shortest"], self["length"], one_number(self["default"], "default"))
        lengths = tuple(whole_numbers(self["lengths"], "lengths"))
        return Buckets(lengths) if self["strategy"] == "buckets" else Enumerated(lengths)

    @property
    def format(self) -> Format:
        return FORMAT_OF_RUNTIME[self["runtime"]]

    @property
    def request(self) -> Request:
        self.format.require_installed()
        return self._request(OPTIONS)

    @property
    def options(self) -> dict[str, Any]:
        return self._options(OPTIONS)

    def _options(self, names: list[str]) -> dict[str, Any]:
        options = {name: self[name] for name in names if name != "strategy" and self[name]}
        if options.get("kv_cache"):
            options["prefill"] = self["prefill"] or None
        return options | {"format": self.format.name}

    def _request(self, names: list[str]) -> Request:
        """The request, as if only the named controls were set."""
        shape = self.shape if "strategy" in names else Static(self["length"])
        return make_request(self.model, shape, **self._options(names))

    @property
    def budget(self) -> Budget:
        units = self["compute_units"] if self.format.has_compute_units else ""
        return Budget.of(self["budget"].strip() or None, app_share(self["app_mb"]), units or None)

    @property
    def takes_text(self) -> bool:
        is_trained = self.base.checkpoint and not self.is_resized
        return bool(is_trained) and self._has_tokenizer.get(_key(self.base), True)

    @property
    def prompt(self) -> str | None:
        if self.takes_text:
            return self["text"] or None
        if self["ids"].strip() and not self.package:
            prompts.encode(self["ids"], vocab_size=self["vocab_size"])
        return self["ids"].strip() or None

    # These methods set the form from code.

    def start_from(self, base: Model, has_tokenizer: bool | None = None) -> None:
        """Choose a model at its own sizes."""
        with self._adjusting():
            self.base = base
            self._choose(_key(base), base)
            if has_tokenizer is not None:
                self._has_tokenizer[_key(base)] = has_tokenizer
            self.fields["length"].max = base.n_positions
            self.fields["n_inner"].value = ""
            self._set({name: getattr(base.decoder, name) for name in SIZES})
            self._reset_conflicts("preset")

    def choose_package(self, path: str, runtime: str | None) -> None:
        with self._adjusting():
            self._choose(path, None)
            self._set({"runtime": runtime})

    def _choose(self, key: str, model: Model | None) -> None:
        self._choices[key] = model
        titles = {each: _title(each, known) for each, known in self._choices.items()}
        offer(self.fields["preset"], titles, key)

    def adopt(self, request: Request) -> None:
        """Take the sizes, the shape and the options of a package."""
        model, shape, options = request.language_model, request.shape, request.options
        assert shape
        values = {name: getattr(model.decoder, name) for name in (*SIZES, "n_inner")}
        if model.decoder.n_inner == sizes.inner_for(self.base.decoder, values["n_embd"]):
            values["n_inner"] = None
        values |= msgspec.structs.asdict(options)
        for name in FILLED_IN:  # what would be chosen anyway stays free to follow later changes
            if make_request(model, shape, **request.arguments | {name: None}).options == options:
                values[name] = None
        if options.format != self.format.name:
            values["runtime"] = _runtime_of(FORMATS[options.format])
        values |= {"strategy": type(shape).__name__.lower(), "length": shape.longest}
        if isinstance(shape, Range):
            values["shortest"] = shape.lower
            values["default"] = None if shape.default == shape.upper else shape.default
        elif not isinstance(shape, Static):
            values["lengths"] = ", ".join(map(str, shape.lengths))
        self.fill(values)

    def fill(self, values: dict[str, Any]) -> None:
        with self._adjusting():
            self._set(values)

    def _set(self, values: dict[str, Any]) -> None:
        if "weights" in values:  # they may be those of another format
            offer(self.fields["weights"], WEIGHTS, "")
        if (chunk := values.get("prefill")) and chunk not in CHUNKS:
            offer(self.fields["prefill"], CHUNKS | {chunk: f"{chunk} tokens at once"}, "")
        for name in values.keys() & self.fields.keys():
            field, value = self.fields[name], "" if values[name] is None else values[name]
            if name in HEADS:
                self._wanted[name] = int(value)
                continue
            if name in SIZES:
                field.min, field.max = min(value, field.min), max(value, field.max)
            with suppress(TraitError):  # a choice may no longer exist
                field.value = str(value) if hasattr(field, "placeholder") else value

    def saved(self) -> dict[str, Any]:
        return {
            "values": {name: field.value for name, field in self.fields.items()},
            "base": msgspec.to_builtins(self.base),
            "has_tokenizer": self._has_tokenizer.get(_key(self.base), True),
            "package": self.package,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        with suppress(msgspec.ValidationError, GptlabError, TypeError):  # it then stays as it is
            values = msgspec.convert(saved.get("values"), dict[str, Any])
            if base := msgspec.convert(saved.get("base"), AnyFamily | None):
                self.start_from(base, bool(saved.get("has_tokenizer")))
            values.pop("preset", None)
            if values.get("app_mb") == 0:  # older versions saved 0 for unset
                values["app_mb"] = None
            self.fill(values)
            if saved.get("package"):
                self.choose_package(str(saved["package"]), self["runtime"])
            self.edits += 1

    # These methods keep the form consistent.

    def _on_change(self, name: str) -> None:
        with self._lock:
            if self._is_adjusting:
                return
            self.edits += 1
            with self._adjusting():
                before = self.labels
                self._follow(name)
                self._reset_conflicts(name)
            self._changed(self.news_since(before))

    @property
    def labels(self) -> dict[str, str]:
        """The current text of each control that may be reset when another changes."""
        fields = (self.fields[name] for name in (*OPTIONS, "length", "compute_units"))
        return {field.description: getattr(field, "label", field.value) for field in fields}

    def news_since(self, before: dict[str, str]) -> str:
        changed = {name: now for name, now in self.labels.items() if now != before[name]}
        news = [f"{name} is now “{now}”" for name, now in changed.items()]
        return f"{'. '.join(news)}." if news else ""

    def _follow(self, name: str) -> None:
        """Set what goes with the user's new choice."""
        if name in HEADS:
            self._wanted[name] = self[name]
        elif name == "preset" and (model := self._choices[self["preset"]]):
            self.start_from(model)
        elif name == "kv_cache":
            self._set({"prefill": self["prefill"] or 32})
        elif name == "place" and self["place"]:
            self._set({"budget": self["place"], "app_mb": None})
            limit = Budget.of(self["place"]).limit()
            assert limit and limit.format
            if limit.platform != self.format.platform and not self.package:
                self._change_platform(FORMATS[limit.format])
        elif name == "place" and (limit := Budget.of(self["budget"]).limit()):
            self._set({"budget": f"{limit.mb:g}", "app_mb": self["app_mb"] or f"{limit.app_mb:g}"})

    def _change_platform(self, format: Format) -> None:
        """Keep the current options aside, in case the user switches back to their platform."""
        left = {name: self[name] for name in (*OPTIONS, "prefill", "runtime")}
        self._set_aside[self.format.platform] = left
        usual = {"strategy": "static", "kv_cache": False, "runtime": _runtime_of(format)}
        usual |= format.choices(self["length"])[-1].options
        self._set(self._set_aside.get(format.platform, usual))

    def _reset_conflicts(self, latest: str) -> None:
        """The latest choice wins: each option that does not go with it is reset."""
        try:
            make_request(self.model, self.shape)
        except GptlabError:  # no option is to blame
            return
        kept: list[str] = []
        for name in sorted(OPTIONS, key=lambda name: name != latest):
            try:
                self._request([*kept, name])
                kept.append(name)
            except GptlabError:
                self.fields[name].index = 0

    @contextmanager
    def _adjusting(self) -> Iterator[None]:
        """Changes that are made inside are not the user's."""
        with self._lock:
            was_adjusting, self._is_adjusting = self._is_adjusting, True
            try:
                yield
                self._offer_what_applies()
                self.layout.show_what_applies(
                    self.base,
                    self.format,
                    takes_text=self.takes_text,
                    is_package=bool(self.package),
                )
            finally:
                self._is_adjusting = was_adjusting

    def _offer_what_applies(self) -> None:
        fields, width = self.fields, self["n_embd"]
        heads = self._heads_at(width)
        counts = {
            "n_head": sizes.heads_for(self.base.decoder, width) or [1],
            "n_kv_head": sizes.divisors(heads["n_head"]),
        }
        for name, choices in counts.items():
            offer(fields[name], {count: str(count) for count in choices}, heads[name])
        kinds = {kind: WEIGHTS[kind] for kind in ("", *self.format.compressions)}
        offer(fields["weights"], kinds, self["weights"])
        fields["n_inner"].placeholder = str(sizes.inner_for(self.base.decoder, width))
        place = self["budget"] if self["budget"] in NAMES else ""
        fields["place"].value = place
        fields["app_mb"].placeholder = f"{Budget.of(place or None).app_mb:g}"


def _key(model: Model) -> str:
    return model.checkpoint.source if model.checkpoint else str(model)


def _title(key: str, model: Model | None) -> str:
    if not model:
        return Path(key).name
    if not model.checkpoint:
        return f"A small {model.FAMILY}, untrained" if model in PRESETS else model.title
    return f"{model.title} ({model.parameters / 1e6:,.1f}M, trained)"


def _runtime_of(format: Format) -> str:
    """The best runtime for a format here. Apple's own is the last, where it can run."""
    return [kind.name for kind in format.runtimes if kind.name in RUNNABLE][-1]
