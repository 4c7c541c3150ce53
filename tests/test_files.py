import gzip
import random

import numpy as np
import pytest
from support import refused

from gptlab import files


def table(note, rows=1):
    return "shape,peak,note\n" + "".join(f"static {n},22.5,{note}\n" for n in range(rows))


@pytest.mark.parametrize("rows", [1, 500])
@pytest.mark.parametrize("note", ["plain", "été 900 µs", "PREDICT (µS)", "起動直後 🙂"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_every_form_of_unicode(encoding, note, rows, tmp_path):
    text = table(note, rows)
    (tmp_path / "a.csv").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert files.read_text(tmp_path / "a.csv", 1) == text


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("note", ["été", "900 µs", "São João, ação", "Größe “x” 5 €", "1\xa0536"])
def test_a_few_accents_are_western(note, rows):
    assert files.decode(table(note, rows).encode("cp1252"), "It") == table(note, rows)


@pytest.mark.parametrize("rows", [3, 50])
@pytest.mark.parametrize(
    ("encoding", "note"),
    [
        ("shift_jis", "読み込み時にメモリが急増した"),
        ("gbk", "这是第一次加载时的内存峰值"),
        ("cp950", "這是第一次載入時的記憶體峰值"),
        ("cp949", "메모리 측정 결과입니다"),
        ("cp1251", "Замер памяти на телефоне"),
    ],
)
def test_other_code_pages(encoding, note, rows):
    assert files.decode(table(note, rows).encode(encoding), "It") == table(note, rows)


def test_the_first_accent_may_come_late():
    text = "a plain line\n" * 200_000 + "été\n"
    assert files.decode(text.encode("cp1252"), "It") == text


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\0",
        gzip.compress(b"shape,peak"),
        np.arange(5000, dtype=np.int32).tobytes(),
        np.linspace(0, 1, 5000).astype(np.float16).astype(np.float32).tobytes(),
        b"\0" + random.Random(0).randbytes(5000),
    ],
    ids=["png", "gzip", "integers", "floats", "noise"],
)
def test_a_binary_file_is_refused_by_name(data, tmp_path):
    (tmp_path / "a.log").write_bytes(data)
    with refused(r"a\.log is a binary file"):
        files.read_text(tmp_path / "a.log", 1)


def test_utf16_whose_sample_ends_in_mid_emoji():
    text = table("plain", 500)[:2047] + "🙂\n"
    assert files.decode(text.encode("utf-16-le"), "It") == text


def test_a_coloured_log_in_utf16():
    text = "\x1b[31mE\x1b[0m Notes: the model did not load\n" * 50
    assert files.decode(text.encode("utf-16-le"), "It") == text
