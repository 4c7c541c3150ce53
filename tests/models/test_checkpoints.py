"""A checkpoint is known by its weights, wherever it is."""

import shutil

import msgspec
import pytest
import torch
from support import TINY

import gptlab as gl
from gptlab.formats import open_package
from gptlab.models.checkpoints import Checkpoint


def saved(folder, change=0.0, pickled=False, **options):
    """The tiny model, with one matrix moved by `change`."""
    built = TINY.reference().requires_grad_(False)
    built.transformer.h[0].mlp.c_fc.weight += change
    built.save_pretrained(folder, **options)
    if pickled:
        (folder / "model.safetensors").unlink()
        torch.save(built.state_dict(), folder / "pytorch_model.bin")
    return gl.from_pretrained(folder)


@pytest.mark.parametrize("pickled", [False, True])
def test_two_fine_tunes_differ_and_a_copy_does_not(pickled, tmp_path):
    first = saved(tmp_path / "a/final", pickled=pickled)
    second = saved(tmp_path / "b/final", 1e-4, pickled)
    copy = gl.from_pretrained(shutil.copytree(tmp_path / "a/final", tmp_path / "copy"))
    assert first.stem == second.stem == "final"
    assert copy.checkpoint.digest == first.checkpoint.digest != second.checkpoint.digest


def test_a_stamp_and_a_study_keep_the_digest(tmp_path):
    model = saved(tmp_path / "final")
    copy = gl.convert(model, gl.Static(64)).save(tmp_path / "packages")
    public = msgspec.structs.replace(model.checkpoint, folder=None)
    assert copy.name == "final.mlpackage" and public.digest
    assert open_package(copy).request.model.checkpoint == public
    study = gl.Study.load(gl.measure(copy, "portable").save(tmp_path / "study.json"))
    assert study.runs[0].request.model.checkpoint == public


def test_a_checkpoint_from_an_earlier_release_has_no_digest():
    assert msgspec.convert({"name": "final", "folder": None}, Checkpoint).digest is None
