"""Check a package against PyTorch, and time it. This runs in a worker with default allocators."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gptlab import workers
from gptlab.compress import drift
from gptlab.errors import GptlabError
from gptlab.formats import Loader, Runtime, modules
from gptlab.measurement import distances
from gptlab.measurement.prompt_view import view_of
from gptlab.models import Model, oracle
from gptlab.predict.session import Session, example_call
from gptlab.spec import Arrays, Buckets, Layout, Module, Request, example_inputs
from gptlab.text import prompts

T = TypeVar("T")
Fields = dict[str, Any]  # of a `Run`

TIMED_CALLS = 5
TIME_BUDGET_MS = 100
SPOILT_NATS = 1.0  # of mean divergence, past which a model seldom picks the same word
# What is checked of a package with prefill.
PREFIXES = 16  # about this many lengths of prompt, at most
SINGLE_TOKENS = 48  # the last tokens are read again, one at a time
# What is checked on a slow runtime.
SLOW_WORK = 2 * 10**8  # parameters × tokens
FEWEST_TOKENS = 4  # which is enough to call prefill


class Stopwatch(Runtime):
    """A runtime that times its calls at one shape, so that a check can double as a timed call."""

    def __init__(self, runtime: Runtime, inputs: Arrays) -> None:
        self.runtime = runtime
        self.shapes = _shapes(inputs)
        self.times: list[float] = []
        self.calls = itertools.count(1)
        self.is_warm = False  # the first call pages the weights in

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        workers.notify(f"Verifying: call {next(self.calls)}")
        outputs, ms = _timed(self.runtime.predict, function, inputs)
        if self.is_warm and _shapes(inputs) == self.shapes:
            self.times.append(ms)
        self.is_warm = True
        return outputs

    def advance(self, function: str, inputs: Arrays) -> None:
        workers.notify(f"Verifying: call {next(self.calls)}")
        self.runtime.advance(function, inputs)

    def reset(self) -> None:
        self.runtime.reset()


def verify(
    loader: Loader,
    model: Model | Module | None,
    length: int,
    prompt: prompts.Prompt | None = None,
    times_prompt: bool = False,
) -> Fields:
    """Return fields for a `Run`. Without a `model`, they are only times and predictions."""
    found: Fields = {}
    runtime, found["load_ms"] = _timed(loader.load)
    if loader.compiled:
        del runtime
        runtime, found["warm_load_ms"] = _timed(loader.load)
    function, inputs = example_call(loader.layout, length)
    watch = Stopwatch(runtime, inputs)
    session = Session(watch, loader.layout)
    affordable = _affordable(loader, length)
    has_fixed_cost = not (loader.layout.context or loader.layout.is_flexible)  # it pads a prompt
    tokens = length if has_fixed_cost else affordable
    try:
        if prompt is not None:
            viewed = model if isinstance(model, Model) else None
            found["logits"] = view_of(session, viewed, prompt, is_brief=affordable < length)
        if model:
            if tokens < length:
                found["note"] = f"Only {tokens} tokens were verified, since this runtime is slow."
            found |= _judge(loader, session, model, tokens)
            if "error" in found:  # `failure` is shared, and these errors name no path
                found["failure"] = found["error"]
    except GptlabError as error:
        found |= {"error": str(error), "failure": "It failed while verifying."}
    while len(watch.times) < TIMED_CALLS and sum(watch.times) < TIME_BUDGET_MS:
        watch.predict(function, inputs)
    if times_prompt and loader.layout.vocab_size:
        ids = prompts.seeded_ids(loader.layout.vocab_size, max(1, length // 2))
        fresh = Session(runtime, loader.layout)
        _, found["first_word_ms"] = _timed(fresh.logits, ids, len(ids) - 1)
    return found | {"predict_ms": statistics.median(watch.times)}


def _affordable(loader: Loader, length: int) -> int:
    """How many tokens the runtime can read in reasonable time."""
    request = loader.package.request
    if not (loader.kind.is_slow and request):
        return length
    return min(length, max(FEWEST_TOKENS, SLOW_WORK // request.model.parameters))


def _judge(loader: Loader, session: Session, model: Model | Module, length: int) -> Fields:
    """Compare the package with PyTorch.

    The figures are against the original weights. Pass or fail is against the rounded ones.
    """
    are_logits = isinstance(model, Model)
    if isinstance(model, Model):
        make_pairs = _logits_of(session, model, length)
    else:
        make_pairs = _outputs_of(session, model, length)
    distance = distances.distance(make_pairs(), are_logits)
    found: Fields = {
        "max_logit_error": distance.largest,
        "kl_divergence": distance.kl_divergence,
        "top1_agreement": distance.top1_agreement,
    }

    request = loader.package.request
    match = loader.package.match_weights(model) or drift.Match()
    if error := _why_another_model(match, model, request):
        return found | {"error": error}
    if match.rounded and not match.folded:
        try:  # give PyTorch the package's rounded weights, so any difference left is a fault
            match.round_model()
            oracle.remembered.clear()
            if match.replay and isinstance(model, Model):
                replay = match.replay(session.runtime, session.layout)
                _run_spans(Session(replay, session.layout), prompts.sample(model, length))
                make_pairs = replay.pairs
            distance = distances.distance(make_pairs(), are_logits)
        finally:
            oracle.forget()

    if match.folded:
        allowed = drift.allowance(match.fewest_bits).whole
        is_right = distance.over_spread <= allowed
        found["note"] = (
            f"The weight {match.folded[0]} could not be matched to the model's, "
            f"so the outputs were only checked to within {allowed:.0%} of PyTorch's."
        )
    else:
        is_right = distance.is_rounding(request.options.precision if request else None)
    if not is_right:
        has_choice = len(loader.package.format.precisions) > 1
        remedy = 'try precision="fp32"' if has_choice else "convert it again"
        found["error"] = (
            f"The package differs from PyTorch by {distance.largest:.3g}, "
            f"more than rounding explains. If the model is the right one, {remedy}."
        )
    elif are_logits and found["kl_divergence"] > SPOILT_NATS:
        found["note"] = (
            "It was converted correctly, but compression spoilt its answers: compress it less."
        )
    return found


def _why_another_model(match: drift.Match, model: Model | Module, request: Request | None) -> str:
    """Logits may not show this, since random weights can hide a wrong setting."""
    if match.wrong:
        more = f" and {len(match.wrong) - 1} more" if len(match.wrong) > 1 else ""
        return f"Its weights are not those of {model}: it differs in {match.wrong[0]}{more}."
    if not (request and request.is_language_model and isinstance(model, Model)):
        return ""
    setting = model.differing_setting(request.language_model)
    return f"It was made with another {setting} than {model} has." if setting else ""


def _logits_of(session: Session, model: Model, length: int) -> Callable[[], distances.Pairs]:
    """Run the package once. Return a function to pair its logits with PyTorch's current ones."""
    session.layout.require_vocabulary(model)
    if length > model.n_positions:
        raise GptlabError(f"{model} has only {model.n_positions} positions: give a shorter length.")
    ids = prompts.sample(model, length)
    actual = _run_spans(session, ids)

    def pairs() -> distances.Pairs:
        expected = oracle.remembered_logits(model, ids)
        return [(rows, expected[end - len(rows) : end]) for rows, end in actual]

    return pairs


def _run_spans(session: Session, ids: list[int]) -> list[tuple[torch.Tensor, int]]:
    """The logits of each span, with its end."""
    spans = _spans(session.layout, len(ids))
    return [(torch.from_numpy(session.logits(ids[:end], first)), end) for first, end in spans]


def _spans(layout: Layout, length: int) -> list[tuple[int, int]]:
    """The prefixes to try, each as its first row and its end, so that every function is used.

    Buckets of 4 and 8 with all logits give (0, 4) and (0, 8).
    """
    if layout.context and not layout.chunk:
        return [(0, length)]
    ends = {length}
    if layout.chunk and layout.gives_last_row:
        stride = max(layout.chunk - 1, length // PREFIXES)  # so a chunk is padded, too
        ends.update(range(length, 0, -stride))
    elif not layout.chunk:
        ends.add(_shortest(layout, length))
        if layout.position:  # a padded prompt tests the position
            ends.add(length // 2 + 1)
        if isinstance(layout.shape, Buckets):
            ends.update(n for n in layout.shape.lengths if n < length)
    spans = [(end - 1 if layout.gives_last_row else 0, end) for end in sorted(ends)]
    if layout.chunk:  # also rewind, and go on through the function for one token
        spans += [(first, first + 1) for first in range(max(0, length - SINGLE_TOKENS), length)]
    return spans


def _outputs_of(session: Session, module: Module, length: int) -> Callable[[], distances.Pairs]:
    """Run a user's module at `length` and at the shortest length, as `_logits_of` does."""
    layout = session.layout
    calls = []
    vocabularies = modules.vocabularies(module, length)
    oracle.forget()  # running it may have changed its buffers
    session.runtime.reset()
    for count in sorted({_shortest(layout, length), length}):
        inputs = example_inputs(module.inputs, count, vocabularies)
        calls.append((inputs, session.runtime.predict(*layout.check(inputs))))

    def pairs() -> distances.Pairs:
        flat = modules.Flat(oracle.reference(module), [spec.name for spec in module.inputs])
        found: distances.Pairs = []
        for inputs, outputs in calls:
            originals = flat(*map(torch.from_numpy, inputs.values()))
            if len(originals) != len(outputs):
                raise GptlabError(
                    f"The package has {len(outputs)} outputs, and {module} has {len(originals)}."
                )
            found += zip(map(torch.from_numpy, outputs.values()), originals, strict=True)
        return found

    return pairs


def _shortest(layout: Layout, length: int) -> int:
    return min(layout.shape.lengths[0] if layout.shape else 2, length)


def _timed(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*arguments), 1000 * (time.perf_counter() - start)


def _shapes(inputs: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in inputs.values()]
