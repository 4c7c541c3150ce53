"""What a tokenizer costs an app: gptlab's own as real Swift, and ExecuTorch's in C++."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gptlab as gl
from benchmarks.common import MB, Figures, model_named
from gptlab.formats.executorch.tokenizer import mend
from gptlab.ship.tokenizer import FOR_SWIFT

HERE = Path(__file__).parent
MANIFEST = """// swift-tools-version: 5.9
import PackageDescription
let package = Package(name: "Bench", targets: [.executableTarget(name: "Bench")])
"""
# It prints the most that loading and encoding add to a new process, and what they leave, in KB.
EXECUTORCH = """
import re, sys
from pathlib import Path
from pytorch_tokenizers import CppHFTokenizer

def status(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

Path("/proc/self/clear_refs").write_text("5")  # resets the peak
before = status("RssAnon")
tokenizer = CppHFTokenizer()
tokenizer.load(sys.argv[1])
tokenizer.encode("I think that we should leave the café before the rain stops.", 0, 0)
print(status("VmHWM") - status("RssFile") - before, status("RssAnon") - before)
"""


def swift_tokenizer(size: str) -> Figures:
    sys.path.append(str(HERE.parent.parent / "tests"))
    from support import checkpoint
    from swift_support import build_stand_in, swift

    tokenizer = _tokenizer(size)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokenizer.save_pretrained(folder / "model")
        model = checkpoint(folder / "model", "llama", vocab_size=len(tokenizer))
        exported = gl.convert(model, gl.Static(8)).export(folder / "exported")
        code = folder / "Sources/Bench"
        shutil.copytree(exported / "Sources/TextPrediction/Code", code)
        shutil.copy(exported / "Predictor.swift", code)
        shutil.copy(HERE / "TokenizerBench.swift", code / "main.swift")
        (folder / "Package.swift").write_text(MANIFEST)
        flags, tables = build_stand_in(folder / "StandIn"), exported / FOR_SWIFT
        swift("build", *flags, cwd=folder)
        printed = swift("run", "--skip-build", *flags, "Bench", tables, len(tokenizer), cwd=folder)
        mapped = sum(file.stat().st_size for file in tables.glob("*.safetensors"))
    return json.loads(printed.splitlines()[0]) | {"mapped tables, MB": mapped / MB}


def executorch_tokenizer(size: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        _tokenizer(size).save_pretrained(folder)
        mend(path := Path(folder, "tokenizer.json"))
        printed = subprocess.check_output([sys.executable, "-c", EXECUTORCH, path])
    peak, settled = (int(kb) / 1024 for kb in printed.split()[-2:])
    return {"footprint at load, MB": peak, "footprint after it, MB": settled}


def _tokenizer(size: str) -> Any:
    return model_named("distilgpt2").tokenizer() if size == "50,000" else _large_tokenizer()


def _large_tokenizer() -> Any:
    """A SentencePiece BPE of Gemma's kind and size, made of XLM-R's pieces."""
    from transformers import AutoTokenizer, GemmaTokenizer

    pieces = AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base").get_vocab()
    names = [*sorted(pieces, key=pieces.get), *map("<0x{:02X}>".format, range(256))]
    vocab = {name: token for token, name in enumerate(names)}
    splits = ((name[:at], name[at:]) for name in names for at in range(1, len(name)))
    merges = [pair for pair in splits if pair[0] in vocab and pair[1] in vocab]
    return GemmaTokenizer(vocab, merges, bos_token="<s>", eos_token="</s>")
