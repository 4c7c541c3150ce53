"""Each way to install, and each `make` command, in full. These take what is committed."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request

import pytest
from support import ROOT, jupyter_server, need

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_cache")]

PYTHON = os.environ.get("PYTHON", sys.executable)
TORCH = re.search(r'"(torch==[\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
EXPORT = """
import gptlab as gl

model = gl.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
package = gl.convert(model, gl.Static(64), kv_cache=True, prefill=32, logits="last")
package.export("app")
print(gl.next_words(model, package, "See you tom"))
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, ".", cwd=folder)
    return folder


def install(how, clone, prefix):
    if how == "conda":
        if not (conda := next(filter(shutil.which, ["conda", "mamba", "micromamba"]), None)):
            need("neither conda nor a stand-in is installed")
        run(conda, "env", "create", "-f", "environment.yml", "--yes", "-p", prefix, cwd=clone)
        return
    source = f"git+{clone.as_uri()}"
    if how == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=clone)
        source = next(clone.glob("dist/*.whl"))
    run(PYTHON, "-m", "venv", prefix, cwd=clone)
    index = ["--index-url", url] if (url := os.environ.get("TORCH_INDEX")) else []
    run(prefix / "bin/pip", "install", "--quiet", TORCH, *index, cwd=prefix)
    run(prefix / "bin/pip", "install", "--quiet", source, cwd=prefix)


def notebooks_served_by(command, cwd, home):
    with jupyter_server(command, home, cwd) as server:
        address = "{url}api/contents?token={token}".format(**server)
        with urllib.request.urlopen(address) as reply:
            return [item for item in json.load(reply)["content"] if item["type"] == "notebook"]


def is_a_full_report(path):
    text = path.read_text()
    is_drawn = "Logits of GPT-2" in text and "range 1-512 (measured" in text
    return is_drawn and " failed.</b>" not in text


@pytest.mark.parametrize("how", ["wheel", "git", "conda"])
def test_an_install_runs_the_main_job_elsewhere(how, clone, tmp_path, smollm2):
    install(how, clone, tmp_path / "env")
    gptlab = tmp_path / "env/bin/gptlab"
    run(gptlab, "report", "01_explorer", "-o", "explorer.html", cwd=tmp_path)
    assert is_a_full_report(tmp_path / "explorer.html")
    (tmp_path / "export.py").write_text(EXPORT)
    assert "tomorrow" in run(tmp_path / "env/bin/python", "export.py", cwd=tmp_path)
    for name in ("*.mlpackage", "Package.swift", "WordSearch.swift", "tokenizer.json", "README.md"):
        assert list((tmp_path / "app").rglob(name))
    assert len(notebooks_served_by([gptlab, "lab", "my-notebooks"], tmp_path, tmp_path)) == 8
    shutil.rmtree(tmp_path / "env")  # gigabytes each


def test_make_report_and_make_lab(clone, tmp_path):
    run("make", "report", cwd=clone)
    assert is_a_full_report(clone / "report.html")
    assert len(notebooks_served_by(["make", "lab"], clone, tmp_path)) == 8


def test_make_bench_prints_the_manuals_table(clone, distilgpt2):
    def rows(table):
        return re.findall(r"^\| (.+?) \|", table, re.M)

    print(printed := run("make", "bench", cwd=clone))
    page = (clone / "docs/benchmarks.md").read_text()
    figures, _, _ = page.partition("## Method")
    assert rows(printed) == rows(figures)
