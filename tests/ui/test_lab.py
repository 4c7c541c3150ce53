"""The explorer in real JupyterLab, as `gptlab lab` starts it. The tests share a page, in order."""

import re
import shutil
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect
from support import TINY, converted, jupyter_server

import gptlab as gl

expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    command = [Path(sys.executable).with_name("gptlab"), "lab", home / "notebooks", "--no-browser"]
    command += ["--ip=127.0.0.1", "--allow-root"]  # which gptlab sets too
    with jupyter_server(command, home) as server:
        yield server


@pytest.fixture(scope="module")
def page(browser, server):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(f"{server['url']}?token={server['token']}")
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.keyboard.press("Control+b")  # closes the side bar
    menu(page, "Run", "Run All Cells")
    expect(page.get_by_text("Done.", exact=True)).to_be_visible()
    return page


@pytest.fixture
def tall(page):
    page.set_viewport_size({"width": 1280, "height": 4000})


def menu(page, title, item):
    page.get_by_role("menuitem", name=title, exact=True).click()
    page.get_by_role("menu").get_by_text(item, exact=True).click()


def control(page, name):
    return page.locator(".gptlab-explorer").get_by_role("button", name=re.compile(rf"^\W*{name}"))


def press(page, name):
    control(page, name).first.click()


def pick(page, label, choice):
    page.get_by_label(label, exact=True).select_option(choice)


def enter(page, label, text):
    field = page.get_by_label(label, exact=True).filter(visible=True)
    field.fill(str(text))
    field.press("Enter")


def verdict(page):
    return page.locator(".gptlab-explorer .gptlab-answer")


def run_the_first_cell(page):
    page.locator(".gptlab-explorer").evaluate_all("all => all.forEach(each => each.id = 'old')")
    page.locator(".jp-CodeCell .jp-Cell-inputWrapper").first.click(position={"x": 50, "y": 9})
    menu(page, "Run", "Run Selected Cell and Do not Advance")
    expect(page.locator(".gptlab-explorer:not(#old)")).to_be_visible()


def curves(page):
    return page.locator(".js-plotly-plot").first.locator(".scatterlayer .js-line")


def says(page, text):
    expect(page.get_by_role("feed").get_by_text(text).filter(visible=True).first).to_be_visible()


def heights(page):
    """Return the plots' heights, once each fills its output's width and has room to be drawn."""
    for _ in range(10):  # A busy machine can take seconds to resize them.
        page.wait_for_timeout(1000)  # Plotly puts off a resize, so a plot looks right at first.
        sizes = plot_sizes(page)
        if sizes and all(drawing == pytest.approx(room, abs=2) for room, drawing in sizes):
            return [height for (_, height), _ in sizes]
    pytest.fail(f"The drawings do not match their rooms: {sizes}")


def plot_sizes(page):
    return page.locator(".js-plotly-plot").evaluate_all(
        """plots => plots.map(plot => {
            const drawing = plot.querySelector(".main-svg").getBoundingClientRect();
            const output = plot.closest(".jp-OutputArea-output");
            const width = output.clientWidth - parseFloat(getComputedStyle(output).paddingRight);
            return [[width, plot.offsetHeight], [drawing.width, drawing.height]];
        })"""
    )


@contextmanager
def in_another_tab(page):
    dock = page.locator("#jp-main-dock-panel")
    dock.locator(".lm-TabBar-addButton").click()
    expect(page.locator(".jp-Launcher:visible")).to_be_visible()
    yield
    dock.locator(".lm-TabBar-tab", has_text="01_explorer").click()


def exported_by_the_explorer(page, server, name):
    press(page, "Export")
    enter(page, "Name", name)
    press(page, "Report")
    says(page, f"Wrote the report {name}.html")
    press(page, "Export")
    return Path(server["root_dir"], f"{name}.html")


def exported_by_lab(page, path, sanitize):
    page.get_by_role("menuitem", name="File", exact=True).click()
    page.get_by_role("menu").get_by_text("Save and Export Notebook As").hover()
    page.locator(".lm-Menu-itemLabel").get_by_text(re.compile("^html$", re.I)).click()
    if not sanitize:
        page.get_by_label("Sanitize HTML output").uncheck()
    with page.expect_download() as download:
        page.locator(".jp-Dialog .jp-mod-accept").click()
    download.value.save_as(path)
    return path


@pytest.mark.thorough
def test_the_server_is_on_localhost_with_a_token(server):
    assert server["hostname"] == "127.0.0.1" and server["token"]


def test_the_first_screen_has_the_controls_one_verdict_the_curves_and_the_logits(page):
    expect(curves(page)).to_have_count(4)
    controls = ["Model", "Goes in", "Width", "Layers", "Heads", "Vocabulary", "Shape", "Length"]
    parts = [".gptlab-verdict", ".js-plotly-plot", ".gptlab-logits", ".gptlab-runs"]
    for each in controls:
        expect(page.get_by_label(each, exact=True)).to_be_in_viewport(ratio=1)
    for part in parts:
        expect(page.locator(f".gptlab-explorer {part}")).to_be_in_viewport(ratio=0.9)
    badges = page.locator(".gptlab-runs .gptlab-badge").all_inner_texts()
    assert badges == ["May fit", *["Does not fit"] * 3]
    expect(page.locator(".gptlab-runs")).to_contain_text("328.0 MB")
    expect(page.locator(".gptlab-logits")).to_contain_text("These weights are random")


def test_dragging_the_width_changes_the_verdict_with_no_conversion(page, cache):
    expect(verdict(page)).to_contain_text("56 to 93 MB")
    page.get_by_text("Why", exact=True).click()
    before = set(cache.glob("*/gpt2_n_embd_*"))
    slider = page.locator(".gptlab-sliding:has(label:text-is('Width'))")
    track = slider.locator(".noUi-base").bounding_box()
    slider.locator(".noUi-handle").hover()
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * 0.8, track["y"], steps=10)
    expect(verdict(page)).to_contain_text("Does not fit")  # before the button is let go
    page.mouse.up()
    says(page, "This is for GPT-2")  # what was unfolded still is
    page.get_by_text("Why", exact=True).click()
    assert set(cache.glob("*/gpt2_n_embd_*")) == before and curves(page).count() == 4
    press(page, "Go back")
    expect(verdict(page)).to_contain_text("56 to 93 MB")


def test_a_change_can_be_made_by_keyboard(page):
    control(page, "Fits").focus()
    page.keyboard.press("Enter")
    expect(verdict(page)).to_contain_text("Fits")
    expect(page.get_by_label("Logits", exact=True)).to_have_value("For the last token")
    control(page, "range 1-512").focus()
    page.keyboard.press("Space")
    expect(page.get_by_label("Length", exact=True)).to_have_value("512")
    expect(control(page, "range 1-512")).to_be_focused()
    cells = page.locator(".jp-Cell").count()
    page.get_by_label("Shape", exact=True).focus()
    for key in ("d", "d", "ArrowUp"):  # the notebook's own keys
        page.keyboard.press(key)
    expect(page.get_by_label("Shape", exact=True)).to_have_value("Static: one length")
    assert page.locator(".jp-Cell").count() == cells


def test_a_cell_of_the_grid_sets_the_controls(page):
    press(page, "static 64")
    press(page, "What fits")
    page.get_by_title("4 layers, 128 wide: fits", exact=True).click()
    expect(page.get_by_label("Layers", exact=True)).to_have_value("4")
    expect(page.get_by_label("Width", exact=True)).to_have_value("128")
    expect(verdict(page)).to_contain_text("Fits")
    press(page, "What fits")
    press(page, "static 64")


@pytest.mark.slow
def test_plots_keep_their_height_after_a_visit_to_another_tab(page, tall):
    before = heights(page)
    for _ in range(2):  # one resize can undo what another did
        with in_another_tab(page):
            pass
        assert heights(page) == before


@pytest.mark.slow
def test_plots_keep_their_height_and_follow_the_width_of_the_window(page):
    before, window = heights(page), page.viewport_size
    for change in ({"height": 3800}, {"width": 1100}, {}):
        page.set_viewport_size(window | change)
        assert heights(page) == before


def test_jupyterlabs_export_keeps_every_plot_with_its_defaults_or_without(
    page, browser, offline, tmp_path
):
    live = offline(exported_by_lab(page, tmp_path / "live.html", sanitize=False))
    assert curves(live).count() == 4
    plots = live.locator(".js-plotly-plot").count()
    still = exported_by_lab(page, tmp_path / "still.html", sanitize=True)
    assert "<script" not in still.read_text()
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        for path in (still, tmp_path / "live.html"):
            (opened := context.new_page()).goto(path.as_uri())
            boxes = [each.bounding_box() for each in opened.locator(".gptlab-still").all()]
            assert len(boxes) == plots == 3 and all(box["height"] > 200 for box in boxes)
            expect(opened.locator("h1")).to_contain_text("Will this model fit")
            badge = opened.locator(".gptlab-badge").first
            expect(badge).to_have_css("background-color", "rgb(148, 99, 0)")
            assert not re.search("<[a-z]|Plotly", opened.inner_text("body"))


@pytest.mark.slow
def test_after_a_reload_new_runs_are_drawn_and_exported(page, offline, tmp_path):
    menu(page, "File", "Save Notebook")
    expect(page.get_by_text("Saving completed")).to_be_visible()
    page.reload()
    expect(curves(page)).to_have_count(4)
    enter(page, "Layers", 2)
    says(page, "10,736,064 random parameters")
    press(page, "Run$")
    expect(curves(page)).to_have_count(5)
    says(page, "Done.")
    exported = offline(exported_by_lab(page, tmp_path / "lab.html", sanitize=False))
    assert curves(exported).count() == 5


@pytest.mark.slow
def test_the_controls_and_cleared_runs_outlast_the_kernel(page):
    control(page, "Remove").last.dblclick()
    expect(curves(page)).to_have_count(4)
    control(page, "Clear").dblclick()
    says(page, "No runs yet.")
    menu(page, "Kernel", "Restart Kernel…")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.get_by_text("| Idle")).to_be_visible()
    run_the_first_cell(page)
    says(page, "10,736,064 random parameters")
    for count in (4, 5):
        press(page, "Undo")
        expect(curves(page)).to_have_count(count)
    expect(control(page, "Undo")).to_have_count(0)
    control(page, "Remove").last.click()
    expect(curves(page)).to_have_count(4)


@pytest.mark.slow
def test_without_its_kernel_the_page_says_to_run_the_cell(page):
    note = page.get_by_text("to bring back its controls")
    expect(note).to_be_hidden()
    menu(page, "File", "Save Notebook")
    expect(page.get_by_text("Saving completed")).to_be_visible()
    menu(page, "Kernel", "Restart Kernel…")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.reload()
    expect(note).to_be_visible()
    expect(page.get_by_text("Error displaying widget").first).to_be_hidden()
    run_the_first_cell(page)
    expect(curves(page)).to_have_count(4)
    expect(note).to_be_hidden()


@pytest.mark.slow
def test_a_run_stays_in_view_when_its_cell_is_run_again(page):
    enter(page, "Layers", 12)
    says(page, "15,184,704 random parameters")
    press(page, "Run$")
    says(page, "Converting")
    run_the_first_cell(page)
    pick(page, "Goes in", "An iPhone widget")
    expect(curves(page)).to_have_count(5)
    run_the_first_cell(page)
    expect(verdict(page)).to_contain_text("the limit for a widget is 30 MB")
    pick(page, "Goes in", "An iPhone keyboard")


@pytest.mark.parametrize("panel", ["More", "What fits", "Add your own", "Export"])
@pytest.mark.slow
def test_nothing_is_cut_off_in_a_narrow_window(page, panel):
    window = page.viewport_size
    page.set_viewport_size(window | {"width": 900})
    press(page, panel)
    page.locator(".gptlab-left .jp-RenderedPlotly").hover()  # a plot that is shown again wakes
    heights(page)
    for each in page.locator(".gptlab-explorer :is(button, select, input, td):visible").all():
        box = each.bounding_box()
        assert box["x"] + box["width"] < 860
    press(page, panel)
    page.set_viewport_size(window)


@pytest.mark.slow
def test_a_run_can_be_cancelled(page):
    enter(page, "Layers", 37)
    says(page, "26,306,304 random parameters")
    press(page, "Run$")
    says(page, "Converting")
    press(page, "Cancel")
    says(page, "Cancelled.")
    assert curves(page).count() == 5


@pytest.mark.slow
def test_a_failed_run_says_so_and_why(page, tmp_path):
    TINY.reference().save_pretrained(tmp_path / "broken")
    press(page, "Add your own")
    enter(page, "Path", tmp_path / "broken")
    says(page, "Added broken")
    (tmp_path / "broken/model.safetensors").write_bytes(b"cut short")
    press(page, "Run$")
    says(page, "Failed: Cannot read the weights")


@pytest.mark.slow
def test_a_package_that_coremltools_made_comes_in_with_its_readings(page, tmp_path):
    module = torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50))
    converted(module, torch.zeros(1, 12, dtype=torch.int32), tmp_path / "theirs.mlpackage")
    zipped = shutil.make_archive(tmp_path / "theirs", "zip", tmp_path, "theirs.mlpackage")
    (sheet := tmp_path / "phone.csv").write_text("shape,load peak,predict peak\nstatic 12,210,9\n")
    press(page, "Clear")
    for file, news in ((zipped, "Ran theirs.mlpackage"), (sheet, "Added the readings")):
        assert "Does not fit" not in verdict(page).inner_text()
        with page.expect_file_chooser() as chooser:
            press(page, "Upload")
        chooser.value.set_files(file)
        says(page, news)
    expect(curves(page)).to_have_count(1)
    expect(page.locator(".gptlab-logits .gptlab-bar")).to_have_count(5)
    expect(verdict(page)).to_contain_text("Does not fit")
    expect(verdict(page)).to_contain_text("250 MB")
    press(page, "Add your own")


@pytest.mark.slow
def test_one_click_gives_real_words(page, server, offline, distilgpt2):
    press(page, "Undo")
    page.locator(".gptlab-runs").get_by_role("button", name="static 64").first.click()
    press(page, "Run a trained GPT-2")
    says(page, "of distilgpt2")
    says(page, "Done.")
    enter(page, "Prompt", "Thank you very ")
    press(page, "Run$")
    expect(page.locator(".gptlab-token").first).to_have_text("' much'")
    says(page, "Done.")
    report = offline(exported_by_the_explorer(page, server, "words"))
    expect(report.locator(".gptlab-token").first).to_have_text("' much'")


@pytest.mark.slow
def test_a_trained_model_goes_from_does_not_fit_to_a_folder(page, server, pythia):
    pick(page, "Model", "pythia-31m (30.5M, trained)")
    says(page, "30,494,720 trained")
    expect(verdict(page)).to_contain_text("Does not fit")
    press(page, r"Fits\s*Trim")
    expect(verdict(page)).to_contain_text("Fits")
    says(page, "Kept the commonest tokens")
    press(page, "Export")
    enter(page, "Name", "keys")
    press(page, "Folder for your app")
    says(page, "Wrote the folder keys")
    says(page, 'package.export("keys"')
    assert gl.check(Path(server["root_dir"], "keys")).verdict == "fits"


@pytest.mark.slow
def test_cancel_stops_a_download_that_hangs(browser, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent_hub.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "600")
        command = [Path(sys.executable).with_name("gptlab"), "lab", tmp_path / "a", "--no-browser"]
        with jupyter_server(command, tmp_path) as server, browser.new_page() as page:
            page.goto(f"{server['url']}?token={server['token']}")
            expect(page.get_by_text("| Idle")).to_be_visible()
            page.locator(".jp-CodeCell").first.click()
            menu(page, "Run", "Run Selected Cell and Do not Advance")
            press(page, "Add your own")
            enter(page, "Path", "someone/slow-model")
            silent_hub.settimeout(60)
            with silent_hub.accept()[0] as request:
                press(page, "Cancel")
                says(page, "Cancelled.")
                request.settimeout(10)
                while request.recv(4096):  # until the downloader has hung up
                    pass
