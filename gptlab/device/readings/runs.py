"""Builds runs from a table of results, or from the samples that the device kit writes."""

import re
import statistics
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gptlab import files
from gptlab.device import listed
from gptlab.device.readings.cells import FIGURES, WHOLE_NUMBERS
from gptlab.device.readings.tables import (
    MOST_READINGS,
    ReadingsTable,
    Sheet,
    Values,
    read_sheets,
    read_tables,
    require_within,
)
from gptlab.errors import GptlabError
from gptlab.measurement.identity import Label
from gptlab.measurement.probe import PHASES, Phase, thin
from gptlab.measurement.run import Run, figures
from gptlab.measurement.study import Study
from gptlab.spec import OPTIONS, shapes

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
SETTINGS = ("compute_units", *OPTIONS)
RUN_FIELDS = Run.__dataclass_fields__.keys() - SETTINGS
LAUNCH_KEY = ("shape", "model", "runtime", "host", "length", "launch", *SETTINGS)
# Outside a curve, a bare "Memory" or "Time" is taken as this field, which has this plain name.
BARE_HEADINGS = {"footprint": ("settled", "settled memory"), "time": ("predict_ms", "predict time")}


def read_readings(path: files.AnyPath) -> Study:
    """Read a CSV, TSV or xlsx table of readings as a study whose runs are `reported`."""
    path = files.or_bundled(path)
    try:
        return Study(_read(read_sheets(path)))
    except GptlabError as error:
        raise GptlabError(f"Cannot use the readings in {path.name}. {error}") from None


def _read(sheets: list[Sheet]) -> list[Run]:
    runs: list[Run] = []
    unread = []
    for sheet in sheets:
        place = f' in the sheet "{sheet.name}"' if sheet.name else ""
        try:
            tables = read_tables(sheet)
        except GptlabError as error:
            raise GptlabError(f"{error} It is{place}." if place else error) from None
        if sheet.rows and not tables:
            unread.append(place.strip())
        for table in tables:
            notes = list(table.notes())
            runs += [_with_notes(run, *notes) for run in _runs(table)]
            if table.unread_rows and not table.rows:
                unread.append(f"under row {table.header.first.row}{place}")
    if not runs:
        raise GptlabError(
            'It has no row under a header with "shape" and a figure such as "peak". '
            'A shape is like "64" or "range 1-64".'
        )
    notes = [f"No readings were found {listed(unread)}."] if unread else []
    return [_with_notes(run, *notes) for run in runs]


def _with_notes(run: Run, *sentences: str) -> Run:
    earlier = run.note and re.sub(r"(?<![.!?])$", ".", run.note)
    return replace(run, note=" ".join(filter(None, [earlier, *sentences]))) if sentences else run


def _runs(table: ReadingsTable) -> list[Run]:
    """A run for each row of results, and then one for the samples of each launch."""
    # Notes on every row tell launches apart. Notes on some rows only remark on a moment.
    key = (*LAUNCH_KEY, "note") if all("note" in row for row in table.rows) else LAUNCH_KEY
    launches = defaultdict(list)
    for index, row in enumerate(table.rows):
        is_sample = "footprint" in row and "time" in row
        launches[tuple(map(row.get, key)) if is_sample else index].append(row)
    require_within(len(launches), MOST_READINGS, "readings")
    results = []
    curves = []
    for launch, rows in launches.items():
        if isinstance(launch, tuple) and (len(rows) > 1 or rows[0].keys() & {"phase", "launch"}):
            curves.append(_curve(rows))
        else:
            results.append(_result(rows[0], table))
    return results + curves


def _result(row: Values, table: ReadingsTable) -> Run:
    notes = []
    for name, (field, meaning) in BARE_HEADINGS.items():
        if name in row and field not in row:
            row[field] = row.pop(name)
            notes.append(f"{table.heading(name)} is taken as the {meaning}.")
    unused = [table.heading(name) for name in (*BARE_HEADINGS, "phase", "launch") if name in row]
    if unused:
        notes.append(f"This row is not a sample of a curve, so it leaves out {listed(unused)}.")
    return _with_notes(_run(row), *notes)


def _run(row: Values) -> Run:
    """A shape in the user's own words is kept as it is, and matches no run."""
    shape = shapes.parse(row["shape"])
    fields = {name: value for name, value in row.items() if name in RUN_FIELDS}
    for name in fields.keys() & WHOLE_NUMBERS:
        fields[name] = round(fields[name])
    if "runtime" in fields:
        fields["runtime"] = fields["runtime"].lower().replace(" ", "")
    settings = {name: row[name] for name in SETTINGS if name in row}
    label = Label(row.get("model"), str(shape or row["shape"]), settings)
    run = Run("reported", label=label, **fields)
    # A comma before three digits may separate either thousands or two lengths.
    if isinstance(shape, shapes.Range) and re.search(r"\d,[1-9]\d\d\b", row["shape"]):
        return _with_notes(run, f'"{row["shape"]}" is taken as {shape}.')
    return run


def _curve(samples: list[Values]) -> Run:
    samples.sort(key=lambda row: row["time"])
    curve = _phases(samples)
    found = figures(curve)
    if "phase" in samples[0]:
        durations = {phase.name: phase.ms[-1] for phase in curve}
        found |= {"load_ms": durations.get("load"), "warm_load_ms": durations.get("warm load")}
    times = sorted({row["time"] for row in samples})
    if len(times) > 1:
        found["sampled_ms"] = statistics.median(end - start for start, end in pairwise(times))

    row = dict(samples[-1])
    for name in {*FIGURES, "sampled_ms"}:  # a column of peaks may hold what the samples missed
        if values := [each[name] for each in [found, *samples] if each.get(name) is not None]:
            row[name] = max(values)
    row["is_lower_bound"] = any("is_lower_bound" in each for each in samples)
    for name in ("note", "error"):
        if texts := [each[name] for each in samples if name in each]:
            row[name] = listed(texts)
    is_done = any(each.get("phase", "").lower() == "done" for each in samples)
    if "launch" in samples[0] and not is_done and "error" not in row:
        row["error"] = (
            f"The launch ended during {curve[-1].name}, "
            "perhaps because the app was killed for memory."
        )
    run = replace(_run(row), curve=curve)
    if unknown := [f'"{phase.name}"' for phase in curve if phase.name not in PHASES]:
        remedy = 'Name them "load", "settle", "first predict" or "later predicts".'
        return _with_notes(
            run,
            f"gptlab does not know these phases, so no figure includes them: {listed(unknown)}.",
            remedy,
        )
    return run


def _phases(samples: list[Values]) -> list[Phase]:
    """Samples with no phase belong to the load. The baseline is subtracted, if there is one."""
    points = defaultdict(list)
    for row in samples:
        points[row.get("phase", "load").lower()].append((row["time"], row["footprint"]))
    points.pop("done", None)
    if not points:
        raise GptlabError('A launch has only its "done" row: remove that row.')
    baseline = next((footprint for _, footprint in points.get("baseline", ())), 0)
    curve = []
    for name, pairs in points.items():
        times, footprints = np.array(pairs).T
        ms = times - times[0]
        start = footprints[0] if name == "compile" else baseline  # which comes before the baseline
        sizes = (footprints - start).round().astype(int)
        kept = thin(sizes)
        curve.append(Phase(name, ms[kept].tolist(), sizes[kept].tolist(), int(sizes.max())))
    return curve
