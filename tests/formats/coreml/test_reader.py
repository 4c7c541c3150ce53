"""Damaged and mistaken packages get a refusal that says what they are."""

import shutil

import pytest
from support import TINY, build, edited, portable, refused

import gptlab as gl
from gptlab import cli

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def package(tmp_path):
    return gl.convert(TINY, gl.Static(8)).save(tmp_path)


def first_weight(model):
    (block,) = model.mlProgram.functions["main"].block_specializations.values()
    values = (op.attributes["val"] for op in block.operations if op.type == "const")
    return next(value for value in values if value.HasField("blobFileValue"))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.mlmodel", lambda data: data[:900], "cut short"),
        ("model.mlmodel", lambda data: b"", "cut short"),
        ("model.mlmodel", lambda data: POINTER, "Git LFS pointer"),
        ("weight.bin", lambda data: data[:900], "cut short"),
        ("weight.bin", lambda data: bytes(len(data)), "corrupt"),
        ("weight.bin", lambda data: POINTER, "Git LFS pointer"),
        ("Manifest.json", lambda data: b"{}", "damaged"),
    ],
)
def test_a_spoiled_file(package, name, spoil, message):
    file = next(package.rglob(name))
    file.write_bytes(spoil(file.read_bytes()))
    for verb in (portable, gl.audit):
        with refused(message):
            verb(package)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(first_weight(m).blobFileValue, "offset", 2**60), "at offset"),
        (
            lambda m: setattr(first_weight(m).blobFileValue, "fileName", "@model_path/../../../x"),
            "outside",
        ),
        (
            lambda m: setattr(
                first_weight(m).type.tensorType.dimensions[0].constant, "size", 2**50
            ),
            "absurd",
        ),
        (lambda m: m.neuralNetwork.layers.add(), "old neural-network model"),
    ],
)
def test_a_spoiled_program(package, tmp_path, change, message):
    with refused(message):
        portable(edited(package, tmp_path, change))


def test_what_is_no_package(package, tmp_path, capsys):
    with refused("zip archive"):
        gl.plan(shutil.make_archive(tmp_path / "model", "zip", package))
    with refused("compiled model"):
        gl.plan(package.rename(tmp_path / "model.mlmodelc"))
    assert cli.main(["check", str(tmp_path / "nothing.mlpackage")]) == 2
    assert "No such file" in capsys.readouterr().err


def test_an_empty_weights_folder_may_be_missing(tmp_path):
    package = build(lambda mb, x: mb.relu(x=x, name="y"), tmp_path, x=(2,))
    shutil.rmtree(next(package.rglob("weights")))
    assert portable(package).predict({"x": [-1, 1]})["y"].tolist() == [0, 1]
