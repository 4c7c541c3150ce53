"""`tokenizer.json`, as ExecuTorch's own tokenizer needs it."""

import json
from pathlib import Path


def mend(path: Path) -> None:
    """ExecuTorch has no Metaspace, so a normalizer takes its place, as in Llama 2's first files."""
    saved = json.loads(path.read_text(encoding="utf-8"))
    splitter = saved["pre_tokenizer"] or {}
    if splitter.get("type") == "Metaspace":
        mark = splitter["replacement"]
        steps = [saved["normalizer"]] if saved["normalizer"] else []
        if splitter["prepend_scheme"] != "never":
            steps.append({"type": "Prepend", "prepend": mark})
        steps.append({"type": "Replace", "pattern": {"String": " "}, "content": mark})
        saved["normalizer"] = {"type": "Sequence", "normalizers": steps}
        saved["pre_tokenizer"] = None
    # The runner decodes a token at a time, so a Strip step would drop the space before each word.
    if decoders := (saved["decoder"] or {}).get("decoders"):
        saved["decoder"]["decoders"] = [each for each in decoders if each["type"] != "Strip"]
    path.write_text(json.dumps(saved, ensure_ascii=False), encoding="utf-8")


def encode(path: Path, texts: list[str]) -> list[list[int]]:
    """The ids that ExecuTorch's own tokenizer gives for each text. This runs in a worker."""
    from pytorch_tokenizers import CppHFTokenizer

    tokenizer = CppHFTokenizer()
    tokenizer.load(str(path))
    return [tokenizer.encode(text, 0, 0) for text in texts]
