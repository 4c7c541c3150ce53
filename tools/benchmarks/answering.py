"""How soon a question is answered."""

import gptlab as gl
from benchmarks.common import CHECKPOINTS, Figures, model_named, seconds, warm_up
from gptlab.formats import estimate_request
from gptlab.ui.explorer.explorer import GRID


def answer(_: str) -> Figures:
    """The slowest of ten, each of which is new, so that no cache has seen it."""
    warm_up()
    estimates = []
    for layers in range(30, 40):
        model = gl.Llama(2048, layers, 32, 8, 8192, vocab_size=128_000, n_positions=8192)
        options = {"kv_cache": True, "prefill": 32}
        estimates.append(seconds(lambda m=model, o=options: gl.estimate(m, gl.Static(4096), **o)))
    smollm2 = model_named("SmolLM2")
    gl.check(gl.estimate(smollm2, gl.Static(8)), None)  # its tokenizer is read once
    verdicts = []
    for number, budget in enumerate(["keyboard", 30, 100, 200, 250, 265, 280, 300, 350, 400]):
        estimate = gl.estimate(smollm2, gl.Static(200 + 100 * number), kv_cache=True, prefill=32)
        estimate_request.cache_clear()
        verdicts.append(seconds(lambda e=estimate, b=budget: gl.check(e, b).reason))
    explorer = gl.Explorer()
    fields = explorer._form.fields
    for name, value in {"preset": CHECKPOINTS["SmolLM2"], "length": 2048, "kv_cache": True}.items():
        fields[name].value = value
    changes = [
        seconds(lambda width=width: setattr(fields["n_embd"], "value", width))
        for width in range(96, 576, 48)
    ]
    grids = []
    for vocabulary in (49152, 32000, 16000):  # of the trained model, and then of other sizes
        fields["vocab_size"].value = vocabulary
        explorer._form.fill({"n_embd": 576})
        explorer._redraw()
        estimate_request.cache_clear()
        toggle = next(each for each in explorer._panels.toggles if each.description == GRID)
        grids.append(seconds(lambda toggle=toggle: setattr(toggle, "value", True)))
        toggle.value = False
    return {
        "a verdict with its changes for SmolLM2, s": max(verdicts),
        "estimate of two billion parameters, s": max(estimates),
        "from a changed control to its verdict, s": max(changes),
        "the grid of what fits, s": max(grids),
    }


def advising(name: str) -> list[Figures]:
    """The other side also converts, measures and scores the compressions that cannot win."""
    model, advice = model_named(name), []
    model.checkpoint.weight_files()  # the download is not timed
    warm_up()
    ours = seconds(lambda: advice.append(gl.advise(model, 400, 256, "iOS18")))

    def the_others() -> None:
        for request in (each.request for each in advice[0].candidates if not each.run):
            gl.compare(model, [request.shape], **request.arguments)
            gl.quality(model, gl.convert(model, gl.Static(128), weights=request.options.weights))

    return [{"s": ours + seconds(the_others)}, {"s": ours}]
