"""A BPE tokenizer as tables that Swift can map. `MappedTokenizer.swift` runs them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save
from tokenizers import Tokenizer

from gptlab.text.tables import read_strings, string_table

# The normalizers and pre-tokenizers that the Swift has. A `Split` goes by its behaviour.
STEPS = "NFC NFKC Prepend Replace Digits ByteLevel Metaspace".split()
STEPS += ["Isolated", "MergedWithPrevious", "Removed"]
PLAIN = {"single_word": False, "lstrip": False, "rstrip": False}  # as the Swift takes added tokens


def uncovered(saved: dict[str, Any]) -> str | None:
    """The first part of a `tokenizer.json` that the Swift lacks, if there is one."""
    model = saved["model"]
    if model.get("type", "BPE") != "BPE":  # the oldest files name no type
        return str(model["type"])
    kinds = [key for key in ("continuing_subword_prefix", "end_of_word_suffix") if model.get(key)]
    for step in _steps(saved["normalizer"]) + _steps(saved["pre_tokenizer"]):
        kinds.append(step["behavior"] if step["type"] == "Split" else step["type"])
    return next((kind for kind in kinds if kind not in STEPS), None)


def swift_tokenizer(saved: dict[str, Any]) -> str:
    """Which tokenizer an iOS app would use for a `tokenizer.json`."""
    if not uncovered(saved):
        return "built-in"
    is_known = saved["model"].get("type", "BPE") in ("BPE", "Unigram", "WordPiece")
    return "swift-transformers" if is_known else "unknown"


def write(backend: Tokenizer, path: Path) -> None:
    saved = json.loads(backend.to_str())
    model, added = saved["model"], saved["added_tokens"]
    vocab = model.pop("vocab")
    merges = sorted(
        (vocab[left] << 32 | vocab[right], rank, vocab[left + right])
        for rank, (left, right) in enumerate(model.pop("merges"))
    )
    rules = {name: _steps(saved[name]) for name in ("normalizer", "pre_tokenizer", "decoder")}
    rules["model"] = model
    names = (backend.id_to_token(token) or "" for token in range(backend.get_vocab_size()))
    tables: dict[str, Any] = {
        "rules": np.frombuffer(json.dumps(rules).encode(), np.uint8),
        "merges": np.array(merges, np.int64).reshape(-1, 3),
        "controls": np.array([token["id"] for token in added if token["special"]], np.int32),
        **string_table("vocabulary", sorted((name.encode(), n) for name, n in vocab.items())),
        **string_table("names", [(name.encode(), 0) for name in names]),
    }
    # Some added tokens are looked for in the raw text, and the others once it is normalized.
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    raw = [(t["content"].encode(), t["id"]) for t in added if not t["normalized"]]
    normalized = [(normalize(t["content"]).encode(), t["id"]) for t in added if t["normalized"]]
    tables |= string_table("raw", sorted(raw)) | string_table("normalized", sorted(normalized))
    path.write_bytes(save(tables))


def read(path: Path) -> Tokenizer:
    """A tokenizer made of the saved tables alone, so that an export can check them."""
    tables = load_file(path)
    rules = json.loads(tables["rules"].tobytes())
    names = [name for name, _ in read_strings(tables, "names")]
    packed_pairs, ranks, _ = tables["merges"].T
    merges = packed_pairs[ranks.argsort()].tolist()
    pairs = [(names[pair >> 32], names[pair & 0xFFFF_FFFF]) for pair in merges]
    added: list[dict[str, Any]] = [
        {"id": token, "content": names[token], "normalized": name != "raw", "special": False}
        for name in ("raw", "normalized")
        for _, token in read_strings(tables, name)
    ]
    vocab = dict(read_strings(tables, "vocabulary"))
    saved = {
        "model": rules["model"] | {"vocab": vocab, "merges": pairs},
        "added_tokens": [token | PLAIN for token in sorted(added, key=lambda token: token["id"])],
        "normalizer": {"type": "Sequence", "normalizers": rules["normalizer"]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": rules["pre_tokenizer"]},
    }
    return Tokenizer.from_str(json.dumps(saved))


def _steps(part: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer, a pre-tokenizer or a decoder, with its sequences laid flat."""
    if not part or part["type"] != "Sequence":
        return [part] if part else []
    listed = next(value for value in part.values() if isinstance(value, list))
    return [step for item in listed for step in _steps(item)]
