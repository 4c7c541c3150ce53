"""Any valid request matches the reference. Any spoiled file gives a result or a refusal."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EFFORT, TINY, ids_for, portable, seeded

import gptlab as gl
from gptlab.files import DATA, MB
from gptlab.models.configs import ACTIVATIONS
from gptlab.ui.pages import logs, studies

lengths = st.lists(st.integers(1, 24), min_size=2, max_size=3, unique=True).map(sorted)
edits = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 2), st.binary(max_size=2)),
    min_size=1,
    max_size=3,
)


@st.composite
def requests(draw):
    heads, sizes = draw(st.integers(1, 3)), draw(lengths)
    model = gl.GPT2(
        n_embd=heads * draw(st.integers(4, 9)),
        n_layer=draw(st.integers(1, 2)),
        n_head=heads,
        n_inner=draw(st.none() | st.integers(1, 40)),
        vocab_size=draw(st.integers(2, 300)),
        n_positions=sizes[-1] + draw(st.integers(0, 70)),
        initializer_range=0.2,
        activation_function=draw(st.sampled_from(ACTIVATIONS)),
        scale_attn_weights=draw(st.booleans()),
        tie_word_embeddings=draw(st.booleans()),
    )
    shapes = [
        gl.Static(sizes[0]),
        gl.Range(sizes[0], sizes[-1]),
        gl.Enumerated(sizes),
        gl.Buckets(sizes),
    ]
    shape = draw(st.sampled_from(shapes))
    options = {"logits": draw(st.sampled_from(["all", "last"]))}
    if isinstance(shape, gl.Static) and draw(st.booleans()):
        return model, shape, options | {"kv_cache": True}
    if not isinstance(shape, gl.Buckets):
        options["target"] = draw(st.sampled_from(["iOS15", "iOS16", "iOS17", "iOS18"]))
    return model, shape, options | {"precision": draw(st.sampled_from(["fp16", "fp32"]))}


@pytest.mark.thorough
@settings(seeded, max_examples=8 * EFFORT, deadline=None)
@given(requests())
def test_any_valid_request_matches_the_reference(request):
    model, shape, options = request
    (run,) = gl.compare(model, [shape], runtime="portable", **options).runs
    assert run.error is None and run.max_logit_error < 0.05


def spoiled(data, changes):
    data = bytearray(data)
    for place, count, new in changes:
        data[place % len(data) : place % len(data) + count] = new
    return bytes(data)


def is_taken(verb, argument):
    """False for a refusal. Any other error fails the test."""
    try:
        return verb(argument) is not None
    except gl.GptlabError:
        return False


WATCH = """
import select, sys, psutil
parent = psutil.Process().parent()
before = highest = parent.memory_info().rss
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    highest = max(highest, parent.memory_info().rss)
print(highest - before)
"""


@contextmanager
def growing_less_than(limit_mb):
    """Another process samples this one, whose own lifetime peak an earlier test may have set."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WATCH], **pipes) as watcher:
        watcher.stdout.readline()
        yield
        growth = int(watcher.communicate()[0])
    assert growth < limit_mb * MB, f"memory grew by {growth // MB} MB"


@pytest.fixture
def capped():
    with growing_less_than(1024):
        yield


def test_the_cap_sees_a_spike_that_is_lower_than_an_earlier_one():
    assert len(b"x" * (400 * MB))
    with pytest.raises(AssertionError, match="memory grew"), growing_less_than(50):
        assert (b"x" * (300 * MB)).count(b"y") == 0


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"weights": "int4"}, {"kv_cache": True}])
def test_a_spoiled_package(options, tmp_path, capped):
    shape = gl.Static(8) if "kv_cache" in options else gl.Range(1, 8)
    package = gl.convert(gl.GPT2(32, 1, 2, vocab_size=100), shape, **options).save(tmp_path)
    file = next(package.rglob("model.mlmodel"))
    original = file.read_bytes()

    ids = ids_for(TINY, 3)
    verbs = [gl.plan, gl.audit, lambda p: gl.trace(p, ids), lambda p: portable(p).logits(ids)]
    assert all(is_taken(verb, package) for verb in verbs)
    outcomes = set()

    # Bytes are replaced one for one: any other edit breaks the protobuf, and gets no further.
    @settings(seeded, max_examples=60 * EFFORT, deadline=None)
    @given(st.integers(0, len(original) - 1), st.integers(0, 127))
    def check(place, byte):
        file.write_bytes(spoiled(original, [(place, 1, bytes([byte]))]))
        outcomes.update(is_taken(verb, package) for verb in verbs)

    check()
    assert outcomes == {True, False}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["study", "made_up_readings.csv", "made_up_iphone.log", "made_up_android.log"]
)
def test_a_spoiled_study_table_or_log(name, study, tmp_path, capped):
    original = (study.save(tmp_path / name) if name == "study" else DATA / name).read_bytes()
    read = {"study": gl.Study.load, "made_up_readings.csv": gl.read_readings}.get(name, gl.read_log)

    def show(data):
        (tmp_path / name).write_bytes(data)
        result = read(tmp_path / name)
        return studies.evidence(result) if isinstance(result, gl.Study) else logs.page(result)

    assert is_taken(show, original)
    outcomes = set()

    @settings(seeded, max_examples=40 * EFFORT, deadline=None)
    @given(edits)
    def check(changes):
        outcomes.add(is_taken(show, spoiled(original, changes)))

    check()
    assert True in outcomes  # so that what follows a reader is tried too
