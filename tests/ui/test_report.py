import re
from dataclasses import replace

import nbformat
import pytest
from IPython import InteractiveShell
from nbconvert import HTMLExporter
from support import MARKUP, ROOT, TINY, checkpoint, refused, slow, thrice, with_tokenizer

import gptlab as gl
from gptlab import cli
from gptlab.files import MB
from gptlab.measurement.identity import Label
from gptlab.ui.pages.report import EXPORTER
from gptlab.ui.plots.figures import drawn
from gptlab.ui.still import PLOTLY

NOTEBOOKS = sorted((ROOT / "notebooks").glob("0*.ipynb"))
FOLDERS = {
    "04_fit_a_budget": ("app", 200),
    "05_android": ("android",),
    "08_keyboard": ("keyboard",),
}


def test_the_readme_lists_the_notebooks_that_there_are():
    listed = re.findall(r"\]\(notebooks/(.+?)\)", (ROOT / "README.md").read_text())
    assert sorted(set(listed)) == [path.name for path in NOTEBOOKS]


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_notebook_says_how_long_it_takes_and_has_no_outputs(notebook):
    cells = nbformat.read(notebook, 4).cells
    assert "\n*Takes about " in cells[0].source and "Sanitize" not in str(cells)
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize(
    "notebook", [NOTEBOOKS[0], *map(slow, NOTEBOOKS[1:])], ids=lambda p: p.stem
)
def test_a_notebook_runs_and_draws_offline(notebook, tmp_path, offline):
    (copy := tmp_path / notebook.name).write_bytes(notebook.read_bytes())
    report = tmp_path / "report.html"
    assert cli.main(["report", str(copy), "-o", str(report)]) == 0
    assert report.stat().st_size < 8 * MB
    page = offline(report)
    plots = page.locator(".plotly-graph-div").count()
    assert page.locator(".plotly-graph-div:has(.main-svg)").count() == plots > 0
    assert report.read_text().count('<img alt="&lt;Figure') == plots  # for want of scripts
    assert not page.locator("a[href*='.ipynb'], a[href*='.md']").count()
    assert not page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count()
    assert " failed." not in page.inner_text("body")
    if folder := FOLDERS.get(notebook.stem):
        assert gl.check(tmp_path / folder[0], *folder[1:]).verdict == "fits"


@pytest.mark.thorough
@pytest.mark.parametrize("notebook", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_notebooks_cells_run_on_tiny_models(notebook, tmp_path, monkeypatch, capsys):
    """They run in this process, whose workers have started already, and without the extras."""
    post = (ROOT / "data/post_readings.csv").read_text()
    (tmp_path / "post_readings.csv").write_text(post.replace("gpt2 192w 1l 6h 768i", "gpt2"))
    trained = with_tokenizer(tmp_path / "trained", model_type="gpt2", max_position_embeddings=512)
    monkeypatch.setattr(gl, "GPT2", lambda **_: TINY.replace(n_positions=512))
    monkeypatch.setattr(gl, "from_pretrained", lambda _: trained)
    trim, lines = gl.trim, [*thrice("See you in the rain") * 3, "The wind came"]
    monkeypatch.setattr(gl, "trim", lambda *given, vocab_size, **named: trim(*given, 300, **named))
    (tmp_path / "mine.txt").write_text("\n".join(lines))
    monkeypatch.setattr("gptlab.formats.base.find_spec", lambda _: None)
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance()
    try:
        for cell in nbformat.read(notebook, 4).cells:
            if cell.cell_type == "code":
                source = cell.source.replace("my_file = None", "my_file = 'mine.txt'")
                shell.run_cell(source).raise_error()
        if notebook.stem == "08_keyboard":
            box = shell.user_ns["box"]
            box.before = "See you in the r"
            assert box.answer["words"][0] == "rain"
    finally:
        InteractiveShell.clear_instance()
    assert "Traceback" not in capsys.readouterr().out  # as IPython prints for a failed display


def test_a_studys_report_is_whole_and_says_where_it_came_from(study, tmp_path, offline):
    path = study.to_html(tmp_path / "study.html")
    assert path.read_text().count("* plotly.js v") == 1
    page = offline(path)
    assert page.locator(".scatterlayer .js-line").count() == 2
    assert not page.locator('[data-title^="Share"]').count()
    page.get_by_text("Every figure").click()
    for words in ("measured, portable", "not Core ML's", study.runs[0].host, "coremltools 9.0"):
        assert words in page.inner_text("body")


def test_a_large_studys_report_draws_the_last_runs_and_lists_them_all(study, tmp_path, offline):
    many = gl.Study(
        replace(study.runs[0], request=None, label=Label(f"model {n}")) for n in range(100)
    )
    page = offline(many.to_html(tmp_path / "many.html"))
    assert page.locator(".scatterlayer .js-line").count() == 24
    page.get_by_text("Every figure").click()
    memory = page.locator("table", has=page.locator("th", has_text="load peak"))
    assert memory.locator("tbody tr").count() == 100
    assert "Only the last 24 runs are drawn" in page.inner_text("body")


def test_a_large_studys_report_judges_a_trained_model_first(study, tmp_path):
    trained = checkpoint(tmp_path / "trained", "gpt2")
    (run,) = gl.measure(gl.convert(trained, gl.Static(8))).runs
    leaner = replace(study.runs[0], need=replace(run.need, working=run.need.working - 1))
    many = gl.Study([run, *[leaner] * 30])
    page = many.to_html(tmp_path / "many.html", budget_mb=100).read_text()
    assert re.search("<h3[^>]*>(.*?)</h3>", page)[1].startswith(trained.title)


def test_markup_stays_text(study, tmp_path, offline):
    run, nasty = study.runs[0], f"</script>{MARKUP}"
    predictions = [replace(p, token=nasty, top=[(nasty, 1)]) for p in run.logits.predictions]
    logits = replace(run.logits, predictions=predictions, prompt=nasty, continuation=nasty)
    curve = [replace(phase, output=nasty) for phase in run.curve]
    run = replace(run, request=None, label=Label(nasty, nasty), logits=logits, curve=curve)
    run = replace(run, error=nasty, note=nasty)
    page = offline(gl.Study([run]).to_html(tmp_path / "study.html"))
    assert not page.locator("img[src=x]").count()
    assert nasty in page.locator(".legendtext").first.text_content()


def test_a_failing_notebook_writes_no_report(tmp_path, capsys):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1 / 0")])
    nbformat.write(notebook, tmp_path / "bad.ipynb")
    assert cli.main(["report", str(tmp_path / "bad.ipynb"), "-o", str(tmp_path / "a.html")]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert not (tmp_path / "a.html").exists()


def test_an_unknown_plot_is_refused(study):
    with refused("'curves', 'bars'"):
        study.plot("pie")


def test_notebook_02_says_when_the_posts_readings_are_of_another_model(study):
    cells = nbformat.read(NOTEBOOKS[1], 4).cells
    (source,) = (cell.source for cell in cells if cell.source.startswith("spikes ="))
    said = []
    exec(source, {"both": study + gl.read_readings("post_readings.csv"), "Markdown": said.append})
    assert "of another model" in said[0] and "nan" not in said[0]


def test_a_sanitised_page_keeps_its_pictures_and_lets_no_script_through(study):
    attack = "<script>alert(1)</script><img src=x onerror=alert(2)><a href='javascript:x'>a</a>"
    bundles = [drawn(study.plot()), {"text/html": attack}, {"text/markdown": f"**b** {attack}"}]
    bundles += [{"application/javascript": "alert(3)"}, {PLOTLY: {}, "image/png": "AAAA"}]
    outputs = [nbformat.v4.new_output("display_data", bundle) for bundle in bundles]
    cells = [nbformat.v4.new_markdown_cell(f"# Title\n{attack}"), nbformat.v4.new_code_cell()]
    cells[1].outputs = outputs
    exporter = HTMLExporter(**EXPORTER, sanitize_html=True)
    page, _ = exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells))
    assert not re.search(r"<script|alert\(|javascript:x", page) and "<h1>Title" in page
    assert "data:image/svg+xml;base64" in page.partition("<body")[2] and "base64,AAAA" in page
