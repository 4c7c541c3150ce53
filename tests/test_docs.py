"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
import subprocess
from operator import attrgetter

import pytest
from support import ROOT

import gptlab as gl
from gptlab import cli
from gptlab.device.logs.log import Log
from gptlab.fit.advice import Advice
from gptlab.fit.check import Unset
from gptlab.formats import Package
from gptlab.predict.loaded import Loaded

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
OWNERS = {
    "gl": gl,
    "package": Package,
    "loaded": Loaded,
    "study": gl.Study,
    "explorer": gl.Explorer,
    "advice": Advice,
    "log": Log,
}


def case_of(page):
    marks = [pytest.mark.slow] if page.name == "walkthrough.md" else []
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.thorough
@pytest.mark.parametrize("page", list(map(case_of, PAGES)))
def test_a_page(page, tmp_path, monkeypatch, request):
    """Slow commands stop before the slow part. `test_from_nothing.py` runs them in full."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.execv", lambda *_: None)
    monkeypatch.setattr("gptlab.ui.pages.report.rerun", lambda source, *_: source.read_text())
    text, names = page.read_text(), {}
    if "HuggingFaceTB" in text:
        request.getfixturevalue("smollm2")
    if "EleutherAI" in text:
        request.getfixturevalue("pythia")
        lines = (ROOT / "data/passage.txt").read_text().split(". ")
        chat = "".join(f"[31/12/2026, 09:41:05] Sender: {line}\n" for line in lines)
        (tmp_path / "_chat.txt").write_text(chat)
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            exec(code, names)
        if language != "sh":
            continue
        for program, *words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if program == "make":
                subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True)
                continue
            if "--clear" in words:
                monkeypatch.setenv("GPTLAB_CACHE", str(tmp_path / "cache"))
            words = [str(next(tmp_path.glob(word))) if "*" in word else word for word in words]
            assert (program, cli.main(words)) == ("gptlab", 0)


def test_the_architecture_names_only_files_that_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`([\w/]+\.(?:pyi?|toml|json))`", text)
    files = [str(path) for folder in ("gptlab", "tests") for path in (ROOT / folder).rglob("*.*")]
    missing = [name for name in named if not any(file.endswith(f"/{name}") for file in files)]
    assert missing == ["models/NAME.py"]


def signature_of(name):
    """The public parameters as the reference writes them. `...` stands for "unset"."""
    owner, _, rest = name.partition(".")
    shown = []
    for each in inspect.signature(attrgetter(rest)(OWNERS[owner])).parameters.values():
        if each.name not in ("self", "checkpoint") and not each.name.startswith("_"):
            default = ... if isinstance(each.default, Unset) else each.default
            shown.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(shown)).replace("Ellipsis", "...").replace("'", '"')


def test_the_references_signatures_are_true():
    blocks = "".join(re.findall(r"```text\n(.*?)```", REFERENCE, re.S))
    unwrapped = re.sub(r",?\n(?=\))|(?<=\()\n +", "", blocks).replace("\n    ", " ")
    written = dict(re.findall(r"^([\w.]+)(\(.*\))", unwrapped, re.M))
    assert written == {name: signature_of(name) for name in written}
    assert len(written) == len(unwrapped.splitlines())


@pytest.mark.parametrize("name", gl.__all__)
def test_the_reference_has_a_whole_entry_for_each_public_name(name):
    entry = REFERENCE.split(f"### `gl.{name}`\n")[1].split("\n##")[0]
    assert re.search(rf"```python\n[^`]*gl\.{name}\b", entry)
    if name != "GptlabError":
        assert f"```text\ngl.{name}(" in entry and "**Returns**" in entry


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_link_to_a_heading_leads_to_one(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.+)", (page.parent / (file or page)).read_text(), re.M)
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in slugs
