import gc
import os
import sys

import pytest
from support import TINY, need

import gptlab as gl


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for the whole run, whichever process a test lands in."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache"
    os.environ["GPTLAB_CACHE"] = str(folder)
    return folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPTLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def from_the_hub(name):
    try:
        return gl.from_pretrained(name)
    except gl.GptlabError:
        return need("the model hub cannot be reached")


@pytest.fixture(scope="session")
def distilgpt2():
    return from_the_hub("distilbert/distilgpt2")


@pytest.fixture(scope="session")
def smollm2():
    return from_the_hub("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def granite():
    return from_the_hub("ibm-granite/granite-4.0-350m")


@pytest.fixture(scope="session")
def pythia():
    return from_the_hub("EleutherAI/pythia-31m")


@pytest.fixture(scope="session")
def study():
    return gl.compare(TINY, [gl.Static(8), gl.Range(1, 16)], runtime="portable", prompt=[1, 2, 3])


@pytest.hookimpl(tryfirst=True)  # before tests are chosen by their marks
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "distilgpt2", "smollm2"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.thorough)
    # The notebooks take longest, so they start first.
    items.sort(key=lambda item: item.path.name != "test_report.py")


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk all of torch and transformers


def pytest_runtest_setup(item):
    if item.get_closest_marker("macos") and sys.platform != "darwin":
        pytest.skip("needs Apple's runtime")
