import tracemalloc
import zipfile

import openpyxl
import pytest
from support import refused

import gptlab as gl
from gptlab.files import MB


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_text(text, encoding)
        return gl.read_readings(tmp_path / "a.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "shape,load_peak_mb,settled_mb\nrange 1-64,1536,22.5",
        "Mesures, été\r\n\r\nShape;Load Peak MB;Settled (MB)\r\n;;\r\nRange 1-64;1.536;22,5\r\n",
        "SHAPE\tPeak\tSustained\nRangeDim (64 max length)\t1.5 GB\t22.5MB",
        'sep=,\nshape,peak (KB),settled,\n"range 1-64","1,572,864",22.5,',
        "| shape | peak | settled |\n|---|---|---|\n| range 1-64 | 1 536 | 22.5 |",
        "shape,peak,settled\n,(GB),KB\nrange 1-64,1.5,23040",
        "shape,peak,settled\nrange 1-64,1536,22.5\nTotal,1536,22.5\n\0",
    ],
)
def test_tables_as_people_type_them(read, text, encoding):
    (run,) = read(text, encoding).runs
    assert (run.shape, run.source, run.load_peak, run.settled) == (
        "range 1-64",
        "reported",
        1536 * MB,
        22.5 * MB,
    )


def test_full_width_digits(read):
    wide = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
    (run,) = read("shape,peak\nstatic 8," + "22.5 MB".translate(wide)).runs
    assert run.load_peak == 22.5 * MB


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in (
        ["Title"],
        [],
        [None, "Shape", "Load Peak MB", "Settled MB"],
        [None, "static 64", None, 1.234],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    (run,) = gl.read_readings(tmp_path / "a.xlsx").runs
    assert (run.load_peak, run.settled) == (None, round(1.234 * MB))


def test_a_studys_own_table_reads_back(read, study):
    table = read(study.table().to_csv()).table()
    assert table.predict_peak_mb.tolist() == study.table().predict_peak_mb.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shape;peak\nstatic 1;1,234", "Cell B2.*fraction or thousands"),
        ("shape,peak\nstatic 1,22,8", "Cell C2.*under no heading"),
        ("shape,peak\nstatic 1,lots", "Cell B2.*not a number"),
        ("shape,peak\nstatic 1,-3", "Cell B2.*below zero"),
        ("shape,peak\n,3", "Cell B2.*no shape"),
        ("shape,peak,Peak\nstatic 1,1,2", "Cell C1.*repeats"),
        ("a,b\n1,2", "no row under a header"),
    ],
)
def test_ambiguity_names_the_cell(read, text, message):
    with refused(message):
        read(text)


def test_coarse_samples_give_a_lower_bound(read):
    study = read("shape,time (s),footprint MB\nstatic 8,0,10\nstatic 8,10,40\nstatic 8,20,45")
    assert "lower bound. It was sampled every 10 s" in study.table().note[0]
    assert "≥ 45.0" in study.plot().data[0].name


def test_a_reading_takes_the_plan_of_its_run_alone(read, study):
    joined = study + read("shape,model,peak\nstatic 8,,100\nstatic 8,another,100\nstatic 9,,100")
    first, *others = joined.runs[2:]
    assert first.planned_weights == study.runs[0].planned_weights
    assert "The plan assumes GPT-2, 16 wide, 1 layer" in first.remark
    assert [run.unexplained for run in others] == [None, None]


@pytest.fixture
def book():
    return openpyxl.Workbook()


@pytest.fixture
def read_book(book, tmp_path):
    def read_book(rows=(), number_format=None):
        for row in rows:
            book.active.append(row)
        if number_format:
            book.active["B2"].number_format = number_format
        book.save(tmp_path / "a.xlsx")
        return gl.read_readings(tmp_path / "a.xlsx").runs

    return read_book


@pytest.mark.parametrize(
    ("heading", "cell", "field", "value"),
    [
        ("Peak Memory Usage (MB)", "227", "load_peak", 227 * MB),
        ("Load (MB)", "227", "load_peak", 227 * MB),
        ("maxMemoryMiB", "227", "load_peak", 227 * MB),
        ("RAM during inference [GB]", "2", "predict_peak", 2048 * MB),
        ("Load (s)", "2", "load_ms", 2000),
        ("Predict (µs)", "900", "predict_ms", 0.9),
        ("Inference time", "900 µs", "predict_ms", 0.9),
        ("latency_ns", "900000", "predict_ms", 0.9),
    ],
)
def test_headings_and_units(read, heading, cell, field, value):
    (run,) = read(f"Shape,{heading},Settled (MB)\nstatic 8,{cell},20").runs
    assert getattr(run, field) == pytest.approx(value)
    assert (run.settled, run.note) == (20 * MB, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shape,peak,Predict (ticks)\nstatic 1,1,900", "Cell C1.*unknown unit 'ticks'"),
        ("shape,Peak (%)\nstatic 1,40", "Cell B1.*unknown unit '%'"),
        ("shape,Peak (ms)\nstatic 1,40", "Cell B1.*unknown unit 'ms'"),
        ("shape,peak,settled\n,pages,MB\nstatic 1,4,5", "Cell B1.*unknown unit 'pages'"),
        ("shape,predict\nstatic 1,900 ticks", "Cell B2.*known unit"),
        ('shape,peak,note\nstatic 1,4,"cold\nstatic 2,900,warm\n', "Row 2 opens a quotation mark"),
    ],
)
def test_what_cannot_be_understood_is_refused(read, text, message):
    with refused(message):
        read(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("shape,peak,Battery\nstatic 8,30,80", 'Columns left out: "Battery".'),
        ("shape,,peak\nstatic 8,7,30", "Columns left out: B (no heading)."),
        ("shape,Load (MB),peak\nstatic 8,7,30", 'Columns left out: "Load (MB)".'),
        ("shape,peak,latency (p95)\nstatic 8,30,4", 'Columns left out: "latency (p95)".'),
        ("shape,peak\nstatic 8,30\nMax,227", 'Rows left out: 3 ("Max": a summary).'),
        ("shape,peak\nstatic 8,30\nstatic 8 Total,30", '3 ("static 8 Total": a summary)'),
        ("shape,peak\nstatic 9,n/a\nstatic 8,30", '2 ("static 9": no figure)'),
        ("shape,peak\nstatic 8,30\n# static 9,40", '3 ("# static 9": a comment)'),
        ("static 9,40\nshape,peak\nstatic 8,30", '1 ("static 9": above the header)'),
        ("shape,peak,phase\nstatic 8,30,cold", 'not a sample of a curve, so it leaves out "phase"'),
        ("shape,peak,load\nstatic 8,30,2", 'no unit under "load" are taken as ms'),
        ("All in GB\nshape,peak\nstatic 8,30", 'no unit under "peak" are taken as MB'),
        ('shape,peak\n"dynamic 1,500",30', '"dynamic 1,500" is taken as range 1-500'),
        ("shape,peak,note,x\nstatic 8,30,cold,1", "cold. Columns left out"),
    ],
)
def test_the_note_says_what_was_left_out_or_assumed(read, text, words):
    (run,) = read(text).runs
    assert run.load_peak == 30 * MB
    assert words in run.note


def test_the_clearer_of_two_headings_is_read(read):
    (run,) = read("shape,peak,load peak\nstatic 8,7,30").runs
    assert (run.load_peak, run.note) == (30 * MB, 'Columns left out: "peak".')


def test_rows_that_only_look_like_comments_or_summaries(read):
    assert len(read("device,shape,peak\nMax,static 8,30\n#2,static 8,31")) == 2


def test_a_row_of_units_can_make_load_a_peak(read):
    (run,) = read("shape,load,predict\n,MB,µs\nstatic 8,227,500").runs
    assert (run.load_peak, run.load_ms, run.predict_ms) == (227 * MB, None, 0.5)


def test_one_row_a_shape_is_a_figure_and_a_duration(read):
    runs = read("Shape,Memory (MB),Time (ms)\nstatic 64,15.5,4\nrange 1-64,22,9").runs
    assert [(run.settled, run.predict_ms, run.curve) for run in runs] == [
        (15.5 * MB, 4, []),
        (22 * MB, 9, []),
    ]
    assert '"Memory (MB)" is taken as' in runs[0].note and '"Time (ms)" is taken as' in runs[0].note


def test_a_second_table_has_its_own_header(read):
    runs = read("shape,peak MB,settled MB\nstatic 8,30,20\n\nshape,settled KB\nstatic 9,2048").runs
    assert [(run.load_peak, run.settled) for run in runs] == [(30 * MB, 20 * MB), (None, 2 * MB)]


def test_a_curve_keeps_what_single_samples_say(read):
    (run,) = read(
        "shape,time ms,memory MB,peak MB,sampled every,note,error\n"
        "static 8,0,10,,1 s,,\nstatic 8,1,40,90,,tapped,warned\nstatic 8,2,20,,,,"
    ).runs
    assert (run.load_peak, run.note, run.error, run.coarse) == (90 * MB, "tapped", "warned", True)


def test_repeated_times_do_not_hide_coarse_sampling(read):
    (run,) = read("shape,time s,memory\n" + "static 8,0,10\nstatic 8,10,40\n" * 2).runs
    assert run.sampled_ms == 10_000


def test_an_unknown_phase_is_named(read):
    (run,) = read("shape,phase,time ms,memory\nstatic 8,load,0,10\nstatic 8,typing,1,90").runs
    assert 'no figure includes them: "typing"' in run.note


def test_the_first_kits_readings(read):
    header = (
        "model,shape,length,runtime,target,precision,logits,kv_cache,weights,compute_units,"
        "device,launch,phase,time_ms,footprint_bytes,error"
    )
    label = 'gpt2,static 8,8,coreml,iOS15,fp16,all,False,unset,ALL,"iPhone1,1",0A1B'
    samples = [("baseline", 10), ("load", 210), ("settle", 30), ("done", 30)]
    lines = [f'{label},{phase},{ms}.0,{mb * MB},""' for ms, (phase, mb) in enumerate(samples)]
    (run,) = read("\n".join([header, *lines])).runs
    assert (run.load_peak, run.settled, run.error, run.note) == (200 * MB, 20 * MB, None, None)


@pytest.mark.parametrize(
    ("heading", "number_format", "value", "mb"),
    [
        ("Peak", '0.0 "GB"', 1.2, 1228.8),
        ("Peak (MB)", r"[Blue]#,##0.0\ \G\B;[Red]-0", 1.2, 1228.8),
        ("Peak", 'General" KB"', 2048, 2),
        ("Peak", "0.00E+00", 1.2, 1.2),
        ("Peak", '_(* #,##0.00_);_(* (#,##0.00);_(* "-"??_)', 1.2, 1.2),
        ("Peak (bytes)", '0.0,, "MB"', 3 * MB, 3),
    ],
)
def test_a_unit_in_the_number_format(read_book, heading, number_format, value, mb):
    (run,) = read_book([["Shape", heading], ["static 8", value]], number_format)
    assert run.load_peak == round(mb * MB)


@pytest.mark.parametrize(
    ("number_format", "message"),
    [('0 "pages"', "unknown unit 'pages'"), ("0%", "unknown unit '%'"), ('0,, "MB"', "rescales")],
)
def test_a_format_that_leaves_the_unit_in_doubt(read_book, number_format, message):
    with refused(f"Cell B2.*{message}"):
        read_book([["Shape", "Peak"], ["static 8", 3]], number_format)


def test_a_formula_that_was_never_calculated(read_book):
    with refused('Cell B2.*formula that has never been calculated.*sheet "Sheet"'):
        read_book([["Shape", "Peak", "Settled"], ["static 8", "=C2*10", 20]])


def test_merged_cells_side_remarks_and_other_sheets(book, read_book):
    for row in (["Model", "Shape", "Peak"], ["a", "static 8", 1], [None, "static 9", 2, "redo"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.create_sheet("iPad").append(["static 8", 900])
    runs = read_book()
    assert [run.model for run in runs] == ["a", "a"]
    assert "D (no heading)" in runs[0].note and 'the sheet "iPad"' in runs[0].note


def traced_peak(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_styled_cells_far_to_the_right_cost_nothing(book, tmp_path):
    book.active.append(["Shape", "Peak"])
    book.active.append(["static 8", 30])
    for row in range(1, 20_001):
        book.active[f"XFD{row}"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    study, peak = traced_peak(lambda: gl.read_readings(tmp_path / "a.xlsx"))
    assert len(study) == 1 and peak < 50 * MB


def test_a_row_numbered_a_billion(read_book, tmp_path):
    read_book([["Shape", "Peak"], ["static 8", 30]])
    with zipfile.ZipFile(tmp_path / "a.xlsx") as near:
        parts = {name: near.read(name) for name in near.namelist()}
    with zipfile.ZipFile(tmp_path / "far.xlsx", "w") as far:
        for name, data in parts.items():
            far.writestr(name, data.replace(b'<row r="2"', b'<row r="1000000000"'))
    study, peak = traced_peak(lambda: gl.read_readings(tmp_path / "far.xlsx"))
    assert study.runs[0].load_peak == 30 * MB and peak < 50 * MB


@pytest.mark.parametrize("count", [1000, 10_000])
def test_notes_do_not_grow_with_the_rows(read, count):
    rows = "".join(f"static {n},30\nrange 1-{n},\n" for n in range(1, count))
    assert len(read(f"shape,peak\n{rows}").runs[0].note) < 1000


def test_an_accent_stored_apart_from_its_letter(read):
    (run,) = read("shape,model,peak\nstatic 8,cafe\u0301,30").runs
    assert run.model == "café"


def test_a_workbook_that_would_fill_the_memory_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["shape", "peak"])
    book.active.merged_cells.add("A2:A1048576")
    book.save(tmp_path / "merged.xlsx")
    with refused("merged.xlsx. It has 1,048,575 merged cells, over the limit"):
        gl.read_readings(tmp_path / "merged.xlsx")
    book = openpyxl.Workbook()
    for number in range(600):
        book.active.append([f"{number}" + " " * 30_000 + "x"])
    book.save(tmp_path / "inflates.xlsx")
    with refused("MB once unzipped, over the limit"):
        gl.read_readings(tmp_path / "inflates.xlsx")


@pytest.mark.parametrize(
    ("header", "row", "count", "what"),
    [
        ("shape,peak", "static 64,20.5", 350_000, "rows"),
        ("shape,peak", "static 64,20.5", 20_001, "readings"),
        ("shape,peak,time,memory", "static 64,20.5,,", 20_001, "readings"),
        ("shape,peak", "," * 2000, 2500, "cells"),
    ],
)
def test_a_table_past_a_limit_is_refused(header, row, count, what, tmp_path):
    (tmp_path / "large.csv").write_text(header + f"\n{row}" * count)
    with refused(f"{what}, over the limit"):
        gl.read_readings(tmp_path / "large.csv")


def test_a_greek_mu_in_a_heading_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("shape,Load time (μs)\nstatic 64,1500", encoding="utf-8")
    assert gl.read_readings(tmp_path / "a.csv").runs[0].load_ms == 1.5
