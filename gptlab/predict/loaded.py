"""`load` and `complete`: a loaded package, whose inputs get the same checks on any runtime."""

import itertools
import math
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import numpy as np

from gptlab import workers
from gptlab.errors import require_choice, whole_number
from gptlab.files import AnyPath
from gptlab.formats import Loader, LoadOptions, Runtime, open_package
from gptlab.models import Model, require_model
from gptlab.predict.session import Sampling, Session, example_call
from gptlab.predict.word_search import WordSearch
from gptlab.spec import Arrays, describe
from gptlab.text import chat, prompts, words


@workers.progress("Loading")
def load(
    package: AnyPath,
    runtime: str = "auto",
    *,
    function: str | None = None,
    compute_units: str | None = None,
    reshape_hint: str | None = None,
) -> "Loaded":
    """Load a package into this process, or into a worker if its runtime may abort."""
    options = LoadOptions(runtime, function, compute_units, reshape_hint)
    loader = open_package(package).loader(options)
    held = ExitStack()
    loaded = Loaded(held.enter_context(loader.prepared()))
    weakref.finalize(loaded._session, held.close)  # a session can outlive its `Loaded`
    return loaded


class Loaded:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._layout = loader.layout
        kind = loader.kind
        self._runtime = (
            workers.Resident(kind.worker, loader.load) if kind.may_abort else loader.load()
        )
        self._session = Session(cast(Runtime, self._runtime), loader.layout)
        self._search: WordSearch | None = None

    def __repr__(self) -> str:
        inputs = describe(self._layout.inputs)
        return f"<Loaded on the {self._loader.kind.name} runtime, taking {inputs}>"

    def predict(self, inputs: Mapping[str, Any]) -> Arrays:
        """Outputs by name, fp16 widened to fp32 as coremltools does. Shapes must be as declared."""
        function, arrays = self._layout.check(inputs)
        with self._session.lock:
            self._session.forget()  # this call may write anywhere in the cache
            outputs = self._runtime.predict(function, arrays)
        return {name: _widened(array) for name, array in outputs.items()}

    def example_inputs(self, length: int | None = None) -> Arrays:
        """Seeded inputs that `predict` accepts, at `length` or the longest."""
        _, inputs = example_call(self._layout, self._layout.length(length))
        return inputs

    def reset(self) -> None:
        """Return a stateful model's states to zeros."""
        with self._session.lock:
            self._session.forget()
            self._runtime.reset()

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """[len(ids), vocab], or [1, vocab] for logits="last". Pads, and picks the function."""
        tokens = self._layout.ids(ids)
        first = len(tokens) - 1 if self._layout.gives_last_row else 0
        return _widened(self._session.logits(tokens, first))

    def generate(self, ids: Sequence[int], count: int, **sampling: Any) -> list[int]:
        """The `count` ids that follow the prompt: greedy, or sampled if `temperature` is set."""
        return list(self._session.generate(self._layout.ids(ids), count, _sampling(sampling)))


@workers.progress("Writing")
def complete(
    model: Model, package: "AnyPath | Loaded", text: Any, count: int = 16, **sampling: Any
) -> str:
    """What follows a text, or answers chat messages: `count` tokens, or fewer if the model ends."""
    require_model(model)
    how = _sampling(sampling)
    tokenizer = prompts.require_tokenizer(model, model.tokenizer())
    session = _loaded(package, model)._session
    text = [text] if isinstance(text, Mapping) else text
    if isinstance(text, list | tuple) and any(isinstance(item, Mapping) for item in text):
        shape = session.layout.shape
        longest = shape.longest if shape else math.inf
        text = chat.ids_of(text, tokenizer, whole_number("count", count, 0), longest)
    prompt = prompts.encode(text, tokenizer, model.vocab_size)
    ends = prompts.end_tokens(model, tokenizer)
    following = session.generate(prompt, count, how)
    new = list(itertools.takewhile(lambda token: token not in ends, following))
    return prompts.continuation(tokenizer, prompt, new)


def _sampling(options: dict[str, Any]) -> Sampling:
    for name in options:
        require_choice("An option of sampling", name, Sampling.__dataclass_fields__)
    return Sampling(**options)


def search_of(model: Model, package: "AnyPath | Loaded", start: str | None = None) -> WordSearch:
    """A loaded package keeps its search between keystrokes."""
    require_model(model)
    vocabulary = prompts.require_tokenizer(model, words.vocabulary_of(model))
    search = package._search if isinstance(package, Loaded) else None
    if not (search and search.vocabulary is vocabulary and search.start == start):
        loaded = _loaded(package, model)
        search = loaded._search = WordSearch(loaded._session, vocabulary, start)
    return search


def _loaded(package: "AnyPath | Loaded", model: Model) -> Loaded:
    loaded = package if isinstance(package, Loaded) else load(package)
    loaded._loader.package.require_made_from(model)
    return loaded


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
