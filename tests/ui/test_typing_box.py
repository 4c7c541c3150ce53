"""The box of notebook 08 in a browser. Its model here answers slowly, from Python's own logic."""

import pytest
from playwright.sync_api import expect
from support import ROOT, thrice, with_tokenizer

import gptlab as gl
from gptlab.keyboard.widget import TypingBox

MODEL = """async (source) => {
    const widget = await import(URL.createObjectURL(new Blob([source], {type: "text/javascript"})));
    const state = {before: "", answer: await answerTo("")};
    let changed;
    const model = {
        get: (name) => state[name],
        set: (name, value) => { state[name] = value; },
        on: (event, listener) => { changed = listener; },
        save_changes: async () => {
            const answer = await answerTo(state.before);
            setTimeout(() => { state.answer = answer; changed(); }, 50);
        },
    };
    widget.default.render({model, el: document.body});
}"""


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    model = with_tokenizer(tmp_path_factory.mktemp("model"))
    lexicon = gl.Lexicon(thrice('See you tomorrow, "friend" again') * 9, None)
    box = TypingBox(model, gl.convert(model, gl.Static(32)), lexicon=lexicon)
    page = browser.new_page()
    page.expose_function("answerTo", box._answer_to)
    page.evaluate(MODEL, (ROOT / "gptlab/keyboard/widget.js").read_text())
    return page


@pytest.mark.parametrize(
    ("typed", "steps_back", "word", "result"),
    [
        ("See you tom", 0, "tomorrow", "See you tomorrow "),
        ('so "friend"', 0, "again", 'so "friend" again '),
        ("See you tomxx friend", 9, "tomorrow", "See you tomorrow friend"),
        ("See you tom, friend", 8, "tomorrow", "See you tomorrow, friend"),
    ],
)
def test_a_tap_replaces_the_word_at_the_cursor(typed, steps_back, word, result, page):
    box = page.get_by_label("Message")
    box.fill("")
    box.press_sequentially(typed)
    for _ in range(steps_back):
        box.press("ArrowLeft")
    page.get_by_role("button", name=word).click()
    expect(box).to_have_value(result)
    expect(box).to_be_focused()


def test_no_old_word_stays_while_an_answer_is_awaited(page):
    page.get_by_label("Message").fill("See you tom")
    expect(page.get_by_role("button").first).to_have_text("tomorrow")
    shown = page.get_by_label("Message").evaluate(
        """box => {
            box.value = "fr";
            box.dispatchEvent(new Event("input"));
            return document.querySelector("button").textContent;
        }"""
    )
    assert shown == ""
    expect(page.get_by_role("button").first).to_have_text("friend")
