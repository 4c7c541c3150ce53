import pandas as pd
import pytest
from support import POST, TINY, expected, refused

import gptlab as gl


def test_compare_gives_a_measured_row_a_shape_in_order(study):
    table = study.table()
    assert table["shape"].tolist() == ["static 8", "range 1-16"]
    assert table["length"].tolist() == [8, 16]
    assert set(table.source) == {"measured"} and set(table.runtime) == {"portable"}
    assert table.error.isna().all() and table.neural_peak_mb.isna().all()
    assert (table.max_logit_error < 0.03).all() and (table.predict_ms > 0).all()


def test_the_logits_view_holds_the_references_favourites(study):
    predictions = study.runs[0].logits.predictions
    assert [p.token for p in predictions] == ["0: 1", "1: 2", "2: 3"]
    assert [int(p.top[0][0]) for p in predictions] == expected(TINY, [1, 2, 3]).argmax(-1).tolist()


def test_a_model_with_a_tokenizer_shows_real_tokens(distilgpt2):
    (run,) = gl.compare(distilgpt2, [gl.Static(16)], prompt="The United States of").runs
    assert run.logits.predictions[-1].top[0][0] == "' America'"
    assert run.logits.continuation.startswith(" America")


def test_a_saved_copy_knows_its_model_but_is_not_verified(tmp_path):
    saved = gl.convert(TINY, gl.Range(1, 16)).save(tmp_path)
    row = gl.measure(saved, length=5).table().iloc[0]
    assert (row.model, row["shape"], row.length) == (str(TINY), "range 1-16", 5)
    assert pd.isna(row.max_logit_error)


def test_passing_the_limit_is_a_row_with_its_curve():
    (run,) = gl.measure(gl.convert(POST, gl.Range(1, 512)), "portable", limit_mb=30).runs
    assert "limit of 30 MB" in run.error
    assert run.curve[-1].name == "first predict" and run.predict_ms is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "at least 1"),
        ({"length": 9}, "do not fit static 8"),
        ({"limit_mb": -1}, "above 0"),
        ({"prompt": [100]}, "outside the vocabulary"),
        ({"prompt": "words"}, "no tokenizer"),
        ({"runtime": "gpu"}, "choose one of"),
        ({"runtime": "portable", "compute_units": "ALL"}, "for the coreml runtime"),
    ],
)
def test_bad_options_are_refused_before_work(options, message, empty_cache):
    with refused(message):
        gl.compare(TINY, [gl.Static(8)], **options)
    assert not empty_cache.exists()
