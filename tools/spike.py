"""Measure the packages of the post, and each step from those to Vime's recipe. See `make spike`.

On a Mac this uses Core ML, on each processor. Elsewhere it uses the portable runtime, which cannot
show the spike. Usage: spike.py FOLDER
"""

import sys
from pathlib import Path

import gptlab as gl
from gptlab.formats import DEFAULT, LoadOptions, make_request
from gptlab.formats.base import COMPUTE_UNITS
from gptlab.ship.experiment import one_at_a_time
from gptlab.ui.display import block
from gptlab.ui.pages import report, studies

MODEL = gl.GPT2(n_embd=192, n_layer=1, n_head=6, n_inner=768)
RANGE = gl.Range(1, 64)
POST_SHAPES = [gl.Static(64), RANGE, gl.Range(1, 512), gl.Enumerated(range(10, 61, 10))]


def main(folder: str) -> None:
    requests = [make_request(MODEL, shape, graph="traced") for shape in POST_SHAPES]
    requests += [launch.request for launch in one_at_a_time(requests[1], RANGE)]
    runtime = DEFAULT.runtime_for(LoadOptions())
    post = gl.read_readings("post_readings.csv")
    whole, page = gl.Study(), []
    for units in COMPUTE_UNITS if runtime.is_native else [None]:
        study = gl.Study()
        for request in dict.fromkeys(requests):
            study += gl.compare(MODEL, [request.shape], compute_units=units, **request.arguments)
        heading = f"Measured on {runtime.description}" + (f", with {units}" if units else "")
        page += [block("common.title", heading), *studies.evidence(study)]
        whole += study
    page += [block("common.title", "Reported in the post"), *studies.evidence(post)]
    print((whole + post).save(Path(folder, "study.json"), overwrite=True))
    print(report.write("Which change stops the spike?", page, Path(folder, "report.html"), False))


if __name__ == "__main__":
    main(*sys.argv[1:])
