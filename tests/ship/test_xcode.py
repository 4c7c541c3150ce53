"""An exported folder, built for iOS by Xcode, against Apple's SDK. See `make test-ios`."""

import subprocess

import pytest
from tokenizer_support import CHATML, speaking

import gptlab as gl


@pytest.mark.macos
@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "with_adapter"), [({}, False), ({"kv_cache": True, "prefill": 8}, True)]
)
def test_it_builds_for_ios(options, with_adapter, tmp_path):
    model = speaking(tmp_path / "model", "llama", template=CHATML)
    package = gl.convert(model, gl.Static(32), **options)
    manifest = package.export(tmp_path / "TextPrediction") / "Package.swift"
    if with_adapter:
        switched = manifest.read_text().replace("Transformers = false", "Transformers = true")
        manifest.write_text(switched)
    command = ["xcodebuild", "-scheme", "TextPrediction", "-destination", "generic/platform=iOS"]
    subprocess.run([*command, "CODE_SIGNING_ALLOWED=NO", "build"], cwd=manifest.parent, check=True)
