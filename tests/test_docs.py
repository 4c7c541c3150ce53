"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import subprocess

import pytest
from support import ROOT

import gptlab as gl
from gptlab import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/reference.md").read_text()
    assert [name for name in gl.__all__ if not re.search(rf"(gl\.|`){name}\b", text)] == []
