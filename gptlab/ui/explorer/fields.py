"""The form's widgets, under the names that a saved explorer has for them."""

from typing import Any

from gptlab.fit import LIMITS, TITLES
from gptlab.formats import FORMAT_OF_RUNTIME, RUNTIMES
from gptlab.formats.coreml.format import on_macos
from gptlab.spec import TARGETS
from gptlab.ui.explorer.controls import menu, number, text

# An option that is unset has the value "", since a menu shows None as no choice at all.
PLACES = {limit.name: str(limit.title) for limit in LIMITS} | {"": "A limit of my own…"}
SHAPES = {
    "static": "Static: one length",
    "range": "Range: any length up to",
    "enumerated": "Enumerated: a list of lengths",
    "buckets": "Buckets: a function for each length",
}
WEIGHTS = {
    "": "Not compressed",
    "int8": "8 bits",
    "int8-block": "8 bits, in blocks",
    "mixed": "4 and 8 bits, mixed",
    "int4": "4 bits",
    "palette4": "A 4-bit palette",
}
RUNNABLE = {
    name: f"{FORMAT_OF_RUNTIME[name].title}: {kind.description}"
    for name, kind in RUNTIMES.items()
    if on_macos() or not kind.is_native
}
CHUNKS: dict[Any, str] = {"": "One token at a time"}
CHUNKS |= {size: f"{size} tokens at once" for size in (8, 16, 32, 64, 128)}
SWITCH = {False: "Off", True: "On"}
SENTENCE = "The best thing about a small phone is "
IDS = "4 8 15 16 23 42"


def make_fields() -> dict[str, Any]:
    targets = {name: name.replace("iOS", "iOS ") for name in TARGETS}
    return {
        "preset": menu("Model", "The model to start from", {}),
        "place": menu("Goes in", "This sets the budget, the app's share and the format", PLACES),
        "budget": text("Limit, MB", "The most that the whole app may take", "keyboard", "none"),
        "app_mb": text("App's share", "The MB of the budget that your own code takes"),
        "n_embd": number("Width", "How many numbers stand for each token", 8, 2048),
        "n_layer": number("Layers", "Blocks of attention and MLP", 1, 48),
        "vocab_size": number("Vocabulary", "How many tokens the model knows", 2, 1_000_000),
        "n_head": menu("Heads", "Attention heads in each layer", {}).add_class("gptlab-short"),
        "n_kv_head": menu("KV heads", "Key-value heads: fewer make a smaller KV cache", {}),
        "n_inner": text("MLP width", "Unless you set it, it changes with the width"),
        "strategy": menu("Shape", "Which lengths of input the package takes", SHAPES),
        "length": number("Length", "The most tokens that it takes", 1, 1024),
        "lengths": text("Lengths", "The lengths that it takes", "10, 20, 30, 40, 50, 60"),
        "shortest": number("Shortest", "The lower end of the range", 1, 1_000_000),
        "default": text("Default", "The length that Core ML prepares for", unset="the longest"),
        "text": text("Prompt", "End it with a space to predict the next word", SENTENCE),
        "ids": text("Token ids", "The prompt, for a model with no tokenizer", IDS),
        "weights": menu(
            "Weights", "Fewer bits make a smaller file, and less accurate answers", WEIGHTS
        ),
        "logits": menu(
            "Logits",
            "Predicting the next word needs only the last token's",
            {"all": "For every token", "last": "For the last token"},
        ),
        "kv_cache": menu("KV cache", "Faster generation, for more memory", SWITCH),
        "prefill": menu("Prefill", "How many tokens of a prompt are read in one call", CHUNKS),
        "precision": menu(
            "Arithmetic",
            "The precision that it computes in",
            {"": "Automatic", "fp16": "16 bits", "fp32": "32 bits"},
        ),
        "target": menu(
            "Oldest iOS",
            "The oldest version of iOS that it must run on",
            {"": "Automatic"} | targets,
        ),
        "compute_units": menu(
            "Runs on", "The CPU usually needs the least memory", {"": "Automatic"} | TITLES
        ),
        "runtime": menu("Format", "The file's format, and what measures it here", RUNNABLE),
        "graph": menu(
            "Graph",
            "How the model is built. Traced matches a plain coremltools script",
            {"": "gptlab's own", "traced": "Traced"},
        ),
        "print_shapes": menu("Debugging", "TorchScript prints its shapes", SWITCH),
        "corpus": text(
            "Your text", "A trimmed vocabulary keeps the tokens of this file", unset="a file's path"
        ),
    }
