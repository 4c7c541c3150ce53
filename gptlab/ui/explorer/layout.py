"""Where the form's fields go, and which of them are in view."""

from typing import Any

from gptlab.formats import Format
from gptlab.models import Model
from gptlab.ui.explorer.controls import box, reveal, with_slider

MAIN = """preset place own n_embd n_layer vocabulary weights strategy length lengths text
    ids""".split()
MORE = """logits kv_cache prefill precision target compute_units app_mb shortest default n_kv_head
    n_inner graph print_shapes corpus runtime""".split()
FOR_A_PACKAGE = "preset place own text ids compute_units app_mb".split()


class Layout:
    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.rows = fields | {
            "own": box("pair", [fields["budget"], fields["app_mb"]]).add_class("gptlab-wide"),
            "vocabulary": box("pair", [fields["vocab_size"], fields["n_head"]]),
            **{name: with_slider(fields[name]) for name in ("n_embd", "n_layer", "length")},
            **{name: fields[name].add_class("gptlab-wide") for name in ("text", "ids")},
        }
        self.main = box("fields", [self.rows[name] for name in MAIN])
        self.more = box("fields", [self.rows[name] for name in MORE])

    def show_what_applies(
        self, model: Model, format: Format, *, takes_text: bool, is_package: bool
    ) -> None:
        strategy = self._fields["strategy"].value
        has_list = strategy in ("enumerated", "buckets")
        applies = {
            "own": not self._fields["place"].value,
            "length": not has_list,
            "lengths": has_list,
            "shortest": strategy == "range",
            "default": strategy == "range",
            "text": takes_text,
            "ids": not takes_text,
            "corpus": takes_text,
            "n_kv_head": "n_kv_head" in model.settings,
            "prefill": self._fields["kv_cache"].value,
            "compute_units": format.has_compute_units,
            **{name: name in format.features for name in ("target", "graph", "print_shapes")},
        }
        for name in [*MAIN, *MORE]:
            is_fixed = is_package and name not in FOR_A_PACKAGE
            reveal(self.rows[name], applies.get(name, True) and not is_fixed)
