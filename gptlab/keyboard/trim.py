"""`trim`: a checkpoint with a text's commonest tokens. The lowest ids fill any room left."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

from gptlab import files, folders, workers
from gptlab.errors import GptlabError, whole_number
from gptlab.keyboard import corpus, screening
from gptlab.models import Model, cards, from_pretrained, read_config, require_model, tensors
from gptlab.text import prompts, words
from gptlab.text.cursor import straightened

RECORD = "gptlab-trim.json"
LEAST_WORDS = 20
TOKEN_IDS = re.compile("_token_id$|suppress_tokens$")  # a config's keys for one id, or a list
STALE = re.compile("_ids$|sequence_bias|_name_or_path")  # keys to drop: they hold old ids or paths


def trim(
    model: Model,
    text: corpus.Text,
    folder: files.AnyPath,
    vocab_size: int = 8192,
    *,
    overwrite: bool = False,
) -> Model:
    """Write a checkpoint that keeps the text's commonest tokens, and return its model."""
    require_model(model)
    model = model.current()
    if whole_number("vocab_size", vocab_size) > model.vocab_size:
        raise GptlabError(f"{model} has only {model.vocab_size:,} tokens: lower vocab_size.")
    folder = files.absolute(folder)
    is_in_use = folder.is_dir() and any(folder.glob("[!.]*"))
    if is_in_use and not (overwrite and (folder / RECORD).exists()):
        raise GptlabError(
            f"The folder {folder} is in use: "
            "choose another, or pass overwrite=True if an earlier trim wrote it."
        )
    messages = corpus.messages_in(text, LEAST_WORDS)
    workers.require_room(4 * model.parameters, f"Trimming {model}")
    with workers.progress(f"Trimming {model}"):
        tokenizer = prompts.require_tokenizer(model, model.tokenizer())
        backend = tokenizer.backend_tokenizer
        backend.no_padding()
        saved = json.loads(backend.to_str())
        kept = _required(model, tokenizer, saved, vocab_size)
        counts = screening.public_words(messages)  # a rare token would give a secret away
        # A keyboard reads a curly apostrophe as a straight one, so both forms count.
        forms = Counter(map(straightened, counts.elements()))
        forms |= counts
        tokens = {word: backend.encode(word, add_special_tokens=False).ids for word in forms}
        uses = Counter(token for word in forms.elements() for token in tokens[word])
        by_use = sorted(range(model.vocab_size), key=lambda token: -uses[token])
        _add_commonest(kept, by_use, saved, vocab_size)
        with folders.writing(folder, RECORD, overwrite) as written:
            numbers = {old: new for new, old in enumerate(sorted(kept))}
            _write_tokenizer(tokenizer, saved, numbers, written.draft)
            _write_model(model, numbers, written.draft)
    same = sum(count for word, count in counts.items() if kept.issuperset(tokens[word]))
    spelt = f"{same / max(1, counts.total()):.1%} of your words keep the same tokens"
    print(f"Kept {len(kept):,} of {model.vocab_size:,} tokens: {spelt}.")
    return from_pretrained(folder)


def _required(model: Model, tokenizer: Any, saved: dict[str, Any], size: int) -> set[int]:
    """The tokens that let any text encode, and the control tokens that the model is called with."""
    bpe = saved["model"]
    if bpe["type"] != "BPE" or bpe["continuing_subword_prefix"] or bpe["end_of_word_suffix"]:
        raise GptlabError(f"The tokenizer of {model} is not a byte-level or SentencePiece BPE.")
    alphabet = f"{words.BYTE_TOKEN.pattern}|▁" if bpe["byte_fallback"] else "(?s:.)"
    found = {token for name, token in bpe["vocab"].items() if re.fullmatch(alphabet, name)}
    used = json.dumps([tokenizer.chat_template, saved["post_processor"]], ensure_ascii=False)
    found |= {each["id"] for each in saved["added_tokens"] if each["content"] in used}
    found |= {*tokenizer.all_special_ids, *prompts.end_tokens(model, tokenizer)}
    if bpe["unk_token"] in bpe["vocab"]:
        found.add(bpe["vocab"][bpe["unk_token"]])
    found = {token for token in found if token < model.vocab_size}
    if len(found) > size:
        raise GptlabError(
            f"The bytes and control tokens of {model} alone are {len(found):,} tokens: "
            "raise vocab_size to at least that."
        )
    return found


def _add_commonest(kept: set[int], tokens: list[int], saved: dict[str, Any], size: int) -> None:
    """Add each token that there is room for, with the tokens that BPE merges on the way to it."""
    vocab = saved["model"]["vocab"]
    ranks = {tuple(pair): rank for rank, pair in enumerate(saved["model"]["merges"])}
    names = {token: name for name, token in vocab.items()}
    names |= {each["id"]: "" for each in saved["added_tokens"]}  # an added token needs no merges
    for token in filter(names.__contains__, tokens):
        if len(kept) == size:
            return
        pieces = list(names[token])
        needed = set(pieces)
        while pairs := [(ranks[p], at) for at, p in enumerate(pairwise(pieces)) if p in ranks]:
            _, at = min(pairs)
            pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
            needed.add(pieces[at])
        new = {token, *(vocab[name] for name in needed if name in vocab)} - kept
        if len(kept) + len(new) <= size:
            kept |= new


def _write_tokenizer(
    tokenizer: Any, saved: dict[str, Any], numbers: dict[int, int], folder: Path
) -> None:
    bpe = saved["model"]
    added = [each for each in saved["added_tokens"] if each["id"] in numbers]
    # Added tokens join the vocabulary, since loading would otherwise number them after it.
    names = bpe["vocab"] | {each["content"]: each["id"] for each in added}
    vocab = bpe["vocab"] = {name: numbers[old] for name, old in names.items() if old in numbers}
    bpe["merges"] = [pair for pair in bpe["merges"] if vocab.keys() >= {*pair, "".join(pair)}]
    saved["added_tokens"] = [each | {"id": numbers[each["id"]]} for each in added]
    processor = saved["post_processor"] or {}
    for step in processor.get("processors", [processor]):
        for special in step.get("special_tokens", {}).values():
            special["ids"] = [numbers[old] for old in special["ids"]]
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    config = read_config(folder / "tokenizer_config.json")
    config.pop("added_tokens_decoder", None)  # it has the old ids
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))


def _write_model(model: Model, numbers: dict[int, int], folder: Path) -> None:
    from safetensors.torch import save_file

    assert model.checkpoint
    by_token = model.weight_names("embedding") + model.weight_names("head")
    trimmed = {
        name: (read()[list(numbers)] if name in by_token else read()).contiguous()
        for name, read in tensors.used(model.checkpoint, model.tensor_names()).items()
    }
    save_file(trimmed, folder / "model.safetensors", {"format": "pt"})
    for name in ("config.json", "generation_config.json"):
        if path := model.checkpoint.file(name):
            config = _renumbered(read_config(path), numbers)
            if name == "config.json":
                config["vocab_size"] = len(numbers)
            (folder / name).write_text(json.dumps(config, indent=2))
    cards.write(cards.origin(model.checkpoint), folder)


def _renumbered(config: dict[str, Any], numbers: dict[int, int]) -> dict[str, Any]:
    config = {key: value for key, value in config.items() if not STALE.search(key)}
    for key in filter(TOKEN_IDS.search, config):
        if isinstance(old := config[key], list):
            config[key] = [numbers[token] for token in old if token in numbers]
        else:
            config[key] = numbers.get(old)
    return config
