"""The tokenizer's files in an exported folder, which are run against transformers as they are."""

import json
import warnings
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.fit.exported import FOR_SWIFT, LEXICON
from gptlab.formats import Format
from gptlab.formats.base import TOKENIZER_REMEDY
from gptlab.keyboard import dictionary
from gptlab.keyboard.suggest import Suggesting
from gptlab.models import Model, read_config
from gptlab.text import bpe, chat, prompts
from gptlab.text.tables import string_table
from gptlab.text.words import Vocabulary, vocabulary_of

SAMPLES = files.read_table("text/samples.toml")
BPE_FILE = "bpe.safetensors"
SENTENCEPIECE = {"model": {"type": "the SentencePiece library"}}
# swift-transformers picks its algorithm by a class's name, and traps if it picks the wrong one.
SWIFT_TRANSFORMERS_CLASSES = {"Unigram": "XLMRobertaTokenizer", "WordPiece": "BertTokenizer"}


def write(model: Model, format: Format, draft: Path) -> dict[str, Any]:
    """Write and check the files, and return what the templates say of them."""
    tokenizer = model.tokenizer()
    vocabulary = prompts.require_tokenizer(model, vocabulary_of(model))
    folder = draft / FOR_SWIFT if format.has_swift else draft
    tokenizer.save_pretrained(folder)
    unusual = SAMPLES["unusual"] | {"control tokens": " a ".join(tokenizer.all_special_tokens[:8])}
    texts = [*SAMPLES["ordinary"], *unusual.values()]
    found = _write_for_swift(vocabulary, folder) if format.has_swift else {}
    shipped = []
    if (folder / BPE_FILE).exists():
        shipped = [each.ids for each in bpe.read(folder / BPE_FILE).encode_batch(texts)]
    elif not format.has_swift:
        shipped = format.run_tokenizer(folder / "tokenizer.json", texts)
    pairs = zip(texts, shipped, strict=False)
    wrong = [text for text, ids in pairs if ids != prompts.tokenize(text, tokenizer)]
    for text in filter(wrong.__contains__, SAMPLES["ordinary"]):
        if prompts.continuation(tokenizer, [], prompts.tokenize(text, tokenizer)).strip() == text:
            what = f"For {format.platform}, the tokenizer of {model} gives wrong ids for {text!r}"
            raise GptlabError(f"{what}. {TOKENIZER_REMEDY}")
        unusual["characters that have no token"] = text
    return found | {
        "differences": [name for name, text in unusual.items() if text in wrong],
        "vocabulary": vocabulary,
        "end_tokens": prompts.end_tokens(model, tokenizer),
        "joints": chat.joints(tokenizer),
        "has_date": chat.has_date(tokenizer),
        "trimmed_roles": chat.trimmed_roles(tokenizer),
    }


def write_search(
    vocabulary: Vocabulary, suggesting: Suggesting, language: str | None, draft: Path
) -> None:
    """Write the tables of Swift's `WordSearch`. `language` is that of the lexicon's dictionary."""
    folder, words = draft / FOR_SWIFT, suggesting.words
    pieces = zip(vocabulary.pieces.keys, vocabulary.pieces.tokens, strict=True)
    tables = string_table("pieces", pieces) | suggesting.blocking.tables()
    (folder / "pieces.safetensors").write_bytes(save(tables))
    if words:
        (draft / LEXICON).write_bytes(save(words.arrays(vocabulary)))
    if language:
        (folder / "DICTIONARY_LICENSE.txt").write_text(dictionary.licence(), encoding="utf-8")


def _write_for_swift(vocabulary: Vocabulary, folder: Path) -> dict[str, Any]:
    """Add the BPE that Swift maps, and mend the files for swift-transformers."""
    has_file = (folder / "tokenizer.json").exists()  # some have only their own library's file
    saved = json.loads((folder / "tokenizer.json").read_bytes()) if has_file else SENTENCEPIECE
    kind = saved["model"]["type"]
    config = read_config(folder / "tokenizer_config.json")
    config["clean_up_tokenization_spaces"] = False  # which would lose characters while streaming
    config["tokenizer_class"] = SWIFT_TRANSFORMERS_CLASSES.get(kind, config["tokenizer_class"])
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    used = bpe.swift_tokenizer(saved)
    has_adapter = used != "unknown"
    if uncovered := bpe.uncovered(saved):
        remedy = "use TransformersTokenizer" if has_adapter else "implement TextTokenizer"
        what = f"The exported Swift's tokenizer lacks {uncovered}, which this model uses"
        warnings.warn(f"{what}: {remedy}, as the folder's README shows.", stacklevel=5)
    else:
        bpe.write(vocabulary.tokenizer.backend_tokenizer, folder / BPE_FILE)
    return {"uncovered": uncovered, "has_adapter": has_adapter, "tokenizer": used}
