"""The explorer in real JupyterLab, as `gptlab lab` starts it. The tests share a page, in order."""

import re
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import TINY, jupyter_server

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    command = [Path(sys.executable).with_name("gptlab"), "lab", home / "notebooks", "--no-browser"]
    with jupyter_server(command, home) as server:
        yield server


@pytest.fixture(scope="module")
def page(browser, server):
    page = browser.new_page(viewport={"width": 1280, "height": 4000})
    page.goto(f"{server['url']}?token={server['token']}")
    expect(page.get_by_text("| Idle")).to_be_visible()
    menu(page, "Run", "Run All Cells")
    expect(page.get_by_text("Done.", exact=True)).to_be_visible()
    return page


def menu(page, title, item):
    page.get_by_role("menuitem", name=title, exact=True).click()
    page.get_by_role("menu").get_by_text(item, exact=True).click()


def press(page, name):
    page.locator(f"button.jupyter-button:text-is('{name}')").click()


def pick(page, label, choice):
    page.get_by_label(label, exact=True).select_option(choice)


def slide(page, name, value):
    readout = page.locator(f".widget-slider:has(label:text-is('{name}')) .widget-readout")
    readout.fill(str(value))
    readout.press("Enter")


def enter(page, label, text):
    field = page.get_by_label(label, exact=True).filter(visible=True)
    field.fill(text)
    field.press("Tab" if label == "Prompt" else "Enter")


def run_the_first_cell(page):
    prompt = page.locator(".jp-CodeCell .jp-InputPrompt").first
    before = prompt.inner_text()
    prompt.click()
    menu(page, "Run", "Run Selected Cell and Do not Advance")
    if before != "[1]:":
        expect(prompt).not_to_have_text(re.compile(rf"\*|{re.escape(before)}"))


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


def exported_by_the_explorer(page, server):
    before = set(Path(server["root_dir"]).glob("*.html"))
    press(page, "Export report")
    says(page, f"Saved explorer_report_{len(before) + 1}.html")
    return (set(Path(server["root_dir"]).glob("*.html")) - before).pop()


def exported_by_lab(page, path, sanitize):
    page.get_by_role("menuitem", name="File", exact=True).click()
    page.get_by_role("menu").get_by_text("Save and Export Notebook As").hover()
    page.locator(".lm-Menu-itemLabel").get_by_text(re.compile("^html$", re.I)).click()
    page.get_by_label("Sanitize HTML output").set_checked(sanitize)
    with page.expect_download() as download:
        page.locator(".jp-Dialog .jp-mod-accept").click()
    download.value.save_as(path)
    return path


@pytest.mark.thorough
def test_the_server_is_on_localhost_with_a_token(server):
    assert server["hostname"] == "127.0.0.1" and server["token"]


def test_the_posts_packages_have_their_verdicts_and_no_table_is_cut(page):
    expect(curves(page)).to_have_count(4)
    badges = page.locator("td > b").all_inner_texts()
    assert badges[:4] == ["may fit", "does not fit", "does not fit", "does not fit"]
    hidden = page.locator(".widget-output table").evaluate_all(
        "tables => tables.map(table => table.offsetWidth - table.parentElement.clientWidth)"
    )
    assert hidden and max(hidden) <= 0


def test_moving_the_width_changes_the_bar_and_the_verdict_with_no_conversion(page, cache):
    verdict = page.locator(".gptlab-verdict").first
    layers = page.locator(".gptlab-part[title=weights]").first
    expect(verdict).to_contain_text("56 to 93 MB")
    before, converted = layers.bounding_box()["width"], list(cache.glob("*/gpt2_n_embd_[4-9]*_6_*"))
    slider = page.locator(".widget-slider:has(label:text-is('Width'))")
    track = slider.locator(".noUi-base").bounding_box()
    slider.locator(".noUi-handle").hover()
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * 0.4, track["y"], steps=10)
    expect(verdict).not_to_contain_text("56 to 93 MB")  # before the button is let go
    page.mouse.up()
    page.wait_for_timeout(500)
    assert layers.bounding_box()["width"] > 2 * before
    assert list(cache.glob("*/gpt2_n_embd_[4-9]*_6_*")) == converted and curves(page).count() == 4
    press(page, "Reset sizes")
    expect(verdict).to_contain_text("56 to 93 MB")


def test_plots_keep_their_height_after_a_visit_to_another_tab(page):
    before = heights(page)
    for _ in range(2):  # one resize can undo what another did
        with in_another_tab(page):
            pass
        assert heights(page) == before


def test_plots_keep_their_height_and_follow_the_width_of_the_window(page):
    before, window = heights(page), page.viewport_size
    for change in ({"height": 3800}, {"width": 1100}, {}):
        page.set_viewport_size(window | change)
        assert heights(page) == before


def test_plots_updated_in_a_hidden_tab_take_their_new_height(page):
    before = heights(page)
    with in_another_tab(page):
        page.locator("button.jupyter-button", has_text="Remove").dispatch_event("click")
        expect(page.locator("td > b")).to_have_count(3)
    expect(curves(page)).to_have_count(3)
    assert before[0] / 2 < heights(page)[0] < before[0]  # the legend has lost a row


def test_jupyterlabs_own_export_works_offline(page, offline, tmp_path):
    exported = offline(exported_by_lab(page, tmp_path / "lab.html", sanitize=False))
    assert curves(exported).count() == curves(page).count()
    assert heights(exported) == heights(page)


def test_the_answer_reads_without_scripts_and_a_line_says_how_to_get_the_plots(
    page, server, browser, tmp_path
):
    reports = {
        "press Trust HTML": exported_by_the_explorer(page, server),
        "Sanitize HTML output unticked": exported_by_lab(page, tmp_path / "a.html", sanitize=True),
    }
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        for remedy, path in reports.items():
            (opened := context.new_page()).goto(path.as_uri())
            text = opened.inner_text("body")
            assert re.search(f"A plot belongs here.*{remedy}", text) and "Does not fit:" in text
            assert "load peak" in opened.locator("thead").first.inner_text()
            assert "Plotly.newPlot" not in text and "<th" not in text


def test_after_a_reload_run_draws_new_plots(page):
    menu(page, "File", "Save Notebook")
    expect(page.get_by_text("Saving completed")).to_be_visible()
    page.reload()
    expect(curves(page)).to_have_count(3)
    slide(page, "Layers", 2)
    says(page, "10,736,064 random parameters")
    press(page, "Run")
    expect(curves(page)).to_have_count(4)
    says(page, "Logits of GPT-2, 192 wide, 2 layers")
    before = heights(page)  # which an export must not have spoilt
    with in_another_tab(page):
        pass
    assert heights(page) == before


def test_the_form_and_the_runs_outlast_the_kernel(page):
    menu(page, "Run", "Restart Kernel and Run All Cells…")
    page.locator(".jp-Dialog .jp-mod-accept").click()
    expect(page.get_by_text("Done.", exact=True)).to_have_count(0)
    expect(page.locator(".jp-InputPrompt", has_text="[2]:")).to_be_visible()
    says(page, "10,736,064 random parameters")
    expect(curves(page)).to_have_count(4)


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


def test_a_double_click_removes_one_run_and_undo_brings_runs_back(page):
    page.locator("button.jupyter-button:text-is('Remove')").dblclick()
    expect(curves(page)).to_have_count(3)
    page.locator("button.jupyter-button:text-is('Clear')").dblclick()
    says(page, "No runs yet.")
    for count in (3, 4):
        press(page, "Undo")
        expect(curves(page)).to_have_count(count)


def test_a_run_stays_in_view_when_its_cell_is_run_again(page):
    slide(page, "Layers", 12)
    expect(page.locator(".gptlab-estimate")).to_contain_text("192 wide, 12 layers")
    press(page, "Run")
    says(page, "Converting")
    run_the_first_cell(page)
    enter(page, "Budget", "60")
    expect(curves(page)).to_have_count(5)
    run_the_first_cell(page)
    expect(page.get_by_label("Budget", exact=True)).to_have_value("60")
    enter(page, "Budget", "keyboard")
    press(page, "Remove")
    expect(curves(page)).to_have_count(4)


def test_no_button_is_cut_off_in_a_narrow_window(page):
    window = page.viewport_size
    page.set_viewport_size(window | {"width": 900})
    heights(page)
    for button in page.locator("button.jupyter-button").all():
        expect(button).to_be_in_viewport(ratio=1)
    page.set_viewport_size(window)


def test_a_report_says_what_ran_and_not_what_the_form_says_now(page, server, offline):
    slide(page, "Layers", 37)
    expect(page.locator(".gptlab-estimate")).to_contain_text("192 wide, 37 layers")
    text = offline(exported_by_the_explorer(page, server)).inner_text("body")
    assert "192 wide, 2 layers" in text and "37 layers" not in text and "n_layer=37" not in text


def test_a_run_can_be_cancelled(page):
    press(page, "Run")
    says(page, "Converting")
    press(page, "Cancel")
    says(page, "Cancelled.")
    assert curves(page).count() == 4


def test_advice_goes_when_the_model_changes(page):
    slide(page, "Layers", 1)
    says(page, "10,291,200 random parameters")
    press(page, "Suggest")
    says(page, "The best for these sizes is GPT-2, 192 wide, 1 layer (static 64")
    says(page, "Done.")
    run_the_first_cell(page)
    says(page, "The best for these sizes")
    slide(page, "Layers", 3)
    expect(page.get_by_text("The best for these sizes")).to_have_count(0)


def test_a_failed_run_says_so_and_why(page, tmp_path):
    pick(page, "Model", "Another checkpoint…")
    enter(page, "Checkpoint", str(tmp_path))
    says(page, "Failed: ")
    TINY.reference().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    page.get_by_label("Checkpoint", exact=True).press("Enter")
    says(page, "Read the config of")
    press(page, "Run")
    says(page, "Failed: Cannot read the weights")


def test_smollm2_knows_the_capital_of_france(page, server, offline, smollm2):
    press(page, "Clear")
    says(page, "No runs yet.")
    pick(page, "Model", "SmolLM2-135M-Instruct")
    says(page, "134,515,008 trained parameters")
    enter(page, "Prompt", "The capital of France is")
    press(page, "Run")
    expect(curves(page)).to_have_count(1)
    with in_another_tab(page):
        pass
    assert min(heights(page)) > 150
    for shown in (page, offline(exported_by_the_explorer(page, server))):
        likeliest = shown.locator(".js-plotly-plot").nth(1).locator(".bartext").first
        assert likeliest.text_content().startswith("' Paris'")
        assert curves(shown).count() == 1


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
            pick(page, "Model", "Another checkpoint…")
            enter(page, "Checkpoint", "someone/slow-model")
            silent_hub.settimeout(60)
            with silent_hub.accept()[0] as request:
                press(page, "Cancel")
                says(page, "Cancelled.")
                request.settimeout(10)
                while request.recv(4096):  # until the downloader has hung up
                    pass
