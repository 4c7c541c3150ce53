"""A wheel, installed apart from the checkout, carries everything and needs no extra."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import ROOT

from gptlab import cli


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.thorough
def test_the_wheel_holds_every_file_that_is_not_code(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    wanted = [*ROOT.glob("data/*"), *ROOT.glob("notebooks/0*.ipynb")]
    assert {f"gptlab/{path.relative_to(ROOT)}" for path in wanted} == {
        name for name in names if name.startswith(("gptlab/data/", "gptlab/notebooks/"))
    }
    inner = [
        path
        for path in ROOT.glob("gptlab/**/*.*")
        if path.suffix in (".swift", ".j2", ".json", ".md", ".pyi", ".toml", ".txt")
    ]
    assert len(inner) > 9 and {str(path.relative_to(ROOT)) for path in inner} <= names


@pytest.mark.slow
def test_a_bundled_notebook_runs_by_name_without_the_extras(wheel, tmp_path):
    """The new environment borrows this one's libraries, less gptlab and the extras."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    (tmp_path / "env/share").symlink_to(Path(sys.prefix, "share"))
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(
            word in library.name
            for word in ("gptlab", "executorch", "torchao", "dask", "distributed", "sklearn")
        ):
            (packages / library.name).symlink_to(library)
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--no-deps", "--no-index", wheel], check=True
    )
    command = [python.with_name("gptlab"), "report", "05_android", "-o", "it's là.html"]
    subprocess.run(command, cwd=tmp_path, check=True)
    report = (tmp_path / "it's là.html").read_text()
    assert "needs the android extra" in report and "measured, torchscript" in report


def test_lab_copies_the_notebooks_but_never_over_an_edit(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda _, command: started.extend(command))
    (tmp_path / "01_explorer.ipynb").write_text("mine")
    assert cli.main(["lab", str(tmp_path)]) == 0
    assert len(list(tmp_path.iterdir())) == 8 and f"--ServerApp.root_dir={tmp_path}" in started
    assert (tmp_path / "01_explorer.ipynb").read_text() == "mine"


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("python_version_tuple = lambda: ('3', '14', '0')", "3.11 to 3.13, not 3.14"),
        ("machine = lambda: 'riscv64'", "not " + os.uname().sysname + " riscv64"),
    ],
)
def test_an_unsupported_machine_gets_one_sentence(patch, words):
    code = f"import platform, runpy; platform.{patch}; runpy.run_path('tools/check_platform.py')"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and words in done.stderr and done.stderr.count("\n") == 1
