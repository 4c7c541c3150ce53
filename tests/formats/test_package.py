"""A package is opened once, and knows how it is called whoever wrote it."""

import json
import pickle
from unittest import mock

import pytest
from support import ROOT, TINY, edited, thorough

import gptlab as gl
from gptlab.formats import open_package
from gptlab.formats.coreml import reader
from gptlab.spec.stamps import convention_of

RELEASED = ROOT / "tests/released"
PLAIN = {
    "tokens": "input_ids",
    "position": None,
    "row": None,
    "logits": "output_logits",
    "context": 0,
    "chunk": 0,
    "gives_last_row": False,
    "pads": True,
    "is_known": True,
}
LAST = PLAIN | {"position": "position", "gives_last_row": True}
PREFILL = LAST | {"row": "row", "context": 16, "chunk": 4}


@pytest.mark.parametrize("budget", [48, 0.001], ids=["fits", "needs a remedy"])
def test_one_check_parses_its_package_once(budget):
    package = gl.convert(TINY, gl.Static(8))
    with mock.patch.object(reader, "open_model", wraps=reader.open_model) as parse:
        found = gl.check(package.path, budget)
    assert parse.call_count == 1 and (found.verdict == "fits") == (budget == 48)


@pytest.mark.parametrize(
    ("name", "convention", "shape"),
    [
        ("version_1/range.mlpackage", PLAIN, "range 1-16"),
        ("version_1/buckets.mlpackage", LAST, "buckets 4, 8"),
        (
            "version_1/cached.mlpackage",
            PLAIN | {"position": "position", "context": 16},
            "static 16",
        ),
        ("version_1/range.pte", PLAIN, "range 1-8"),
        ("version_2/prefill.mlpackage", PREFILL, "static 16"),
    ],
)
def test_an_old_package_gets_its_layout_from_its_request(name, convention, shape):
    layout = open_package(RELEASED / name).layout
    assert (convention_of(layout), str(layout.shape)) == (convention, shape)


def test_an_old_pte_with_a_cache_is_not_padded():
    layout = open_package(RELEASED / "version_2/cached.pte").layout
    assert (layout.context, layout.chunk, layout.pads, layout.row) == (16, 4, False, None)


def test_a_new_package_states_its_layout(tmp_path):
    package = gl.convert(TINY, gl.Static(16), kv_cache=True, prefill=4, logits="last")
    saved = package.save(tmp_path)
    stamp = reader.open_model(saved)[1].description.metadata.userDefined["gptlab"]
    layout = open_package(saved).layout
    assert json.loads(stamp)["convention"] == convention_of(layout) == PREFILL
    assert list(layout.functions) == ["main", "prefill"] and layout.vocab_size == 100


@pytest.mark.parametrize(("options", "convention"), [({}, PLAIN), ({"logits": "last"}, LAST)])
def test_a_foreign_package_gets_its_layout_from_its_names(options, convention, tmp_path):
    package = gl.convert(TINY, gl.Static(16), **options)
    bare = open_package(edited(package, tmp_path, lambda m: m.description.ClearField("metadata")))
    assert convention_of(bare.layout) == convention | {"is_known": False}
    assert bare.request is None and bare.layout.shape == gl.Static(16)


@pytest.mark.parametrize("format", ["coreml", thorough("torchscript")])
def test_a_pickled_package_has_all_but_its_lock(format):
    package = gl.convert(TINY, gl.Static(8), format=format)
    sent = pickle.loads(pickle.dumps(package))
    assert (sent.path, sent.request, sent.layout) == (package.path, package.request, package.layout)
    assert package.entry and sent.entry is None
