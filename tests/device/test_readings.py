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
        ("shape,peak,load peak\nstatic 1,1,2", "Cell C1.*repeats"),
        ("a,b\n1,2", "no row under a header"),
    ],
)
def test_ambiguity_names_the_cell(read, text, message):
    with refused(message):
        read(text)


def test_coarse_samples_give_a_lower_bound(read):
    study = read("shape,time (s),footprint MB\nstatic 8,0,10\nstatic 8,10,40\nstatic 8,20,45")
    assert "lower bound: sampled every 10 s" in study.table().note[0]
    assert "≥ 45.0" in study.plot().data[0].name


def test_a_reading_takes_the_plan_of_its_run_alone(read, study):
    joined = study + read("shape,model,peak\nstatic 8,,100\nstatic 8,another,100\nstatic 9,,100")
    first, *others = joined.runs[2:]
    assert (
        first.planned_weights == study.runs[0].planned_weights and study.runs[0].model in first.note
    )
    assert [run.unexplained for run in others] == [None, None]
