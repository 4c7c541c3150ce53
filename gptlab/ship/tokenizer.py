"""Writes the tokenizer's files into an exported folder, and checks them against transformers."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.fit.exported import FOR_SWIFT, LEXICON
from gptlab.formats import TOKENIZER_REMEDY, Format
from gptlab.keyboard import dictionary
from gptlab.keyboard.suggest import Suggesting
from gptlab.models import Model, read_config
from gptlab.text import bpe, chat, prompts
from gptlab.text.tables import string_table
from gptlab.text.words import Vocabulary, vocabulary_of

SAMPLES = files.read_table("text/samples.toml")
BPE_FILE = "bpe.safetensors"
# This stands in for a missing tokenizer.json. A warning quotes its type.
SENTENCEPIECE = {"model": {"type": "the SentencePiece library"}}
# swift-transformers picks its algorithm by a class's name, and traps if it picks the wrong one.
SWIFT_TRANSFORMERS_CLASSES = {"Unigram": "XLMRobertaTokenizer", "WordPiece": "BertTokenizer"}


@dataclass
class ShippedTokenizer:
    """What the README, the Swift and the Kotlin need to know. The defaults mean no tokenizer."""

    exists: bool = False
    differences: Sequence[str] = ()  # the kinds of text for which it gives other ids
    start_tokens: Sequence[int] = ()
    end_tokens: Sequence[int] = ()
    control_tokens: Sequence[int] = ()
    # The same three, for Android's runner, which takes text.
    start_text: str = ""
    end_texts: Sequence[str] = ()
    control_texts: Sequence[str] = ()
    # The chat template.
    has_template: bool = False
    joints: dict[str, str] = field(default_factory=dict)  # the text between turns, by their roles
    has_date: bool = False
    trimmed_roles: Sequence[str] = ()
    # These are only for Swift.
    kind: str | None = None  # a key of `fit/tokenizers.toml`
    uncovered: str | None = None  # the part of it that the built-in tokenizer lacks
    lead: Sequence[int] = (0,)  # the tokens before a keyboard's text

    @property
    def has_adapter(self) -> bool:
        return self.kind == "swift-transformers"

    @property
    def swift_argument(self) -> str:
        """What the README passes to `TextPredictor`."""
        if self.has_adapter:
            return "tokenizer: try await TransformersTokenizer()"
        return "tokenizer: YourTokenizer()" if self.uncovered else ""

    @property
    def takes_question(self) -> bool:
        """Whether a chat can start with the user's message."""
        return "start user" in self.joints


def write_tokenizer(
    model: Model, format: Format, suggesting: Suggesting, draft: Path
) -> ShippedTokenizer:
    vocabulary = prompts.require_tokenizer(model, vocabulary_of(model))
    tokenizer = model.tokenizer()
    folder = draft / FOR_SWIFT if format.has_swift else draft
    tokenizer.save_pretrained(folder)
    ends = prompts.end_tokens(model, tokenizer)
    added = tokenizer.added_tokens_decoder.values()
    shipped = ShippedTokenizer(
        exists=True,
        start_tokens=vocabulary.start_tokens,
        end_tokens=ends,
        control_tokens=tokenizer.all_special_ids,
        start_text=prompts.continuation(tokenizer, [], vocabulary.start_tokens),
        end_texts=[prompts.continuation(tokenizer, [end], [end]) for end in ends],
        control_texts=[token.content for token in added if token.special],
        has_template=bool(tokenizer.chat_template),
        joints=chat.joints(tokenizer),
        has_date=chat.has_date(tokenizer),
        trimmed_roles=chat.trimmed_roles(tokenizer),
    )
    if format.has_swift:
        shipped.lead = vocabulary.lead(suggesting.start)
        _write_for_swift(shipped, vocabulary, folder)
        _write_word_search(vocabulary, suggesting, draft)
    shipped.differences = _differences(model, tokenizer, format, folder)
    return shipped


def _differences(model: Model, tokenizer: Any, format: Format, folder: Path) -> list[str]:
    """Run the written files, and name the kinds of unusual text that they get wrong.

    Wrong ids for ordinary text are refused, unless transformers cannot encode that text either.
    Nothing is checked if the app brings another tokenizer, since that cannot run here.
    """
    unusual = SAMPLES["unusual"] | {"control tokens": " a ".join(tokenizer.all_special_tokens[:8])}
    texts = [*SAMPLES["ordinary"], *unusual.values()]
    results = []
    if (folder / BPE_FILE).exists():
        results = [each.ids for each in bpe.read(folder / BPE_FILE).encode_batch(texts)]
    elif not format.has_swift:
        results = format.run_tokenizer(folder / "tokenizer.json", texts)
    pairs = zip(texts, results, strict=False)
    wrong = [text for text, ids in pairs if ids != prompts.tokenize(text, tokenizer)]
    for text in SAMPLES["ordinary"]:
        if text not in wrong:
            continue
        if prompts.continuation(tokenizer, [], prompts.tokenize(text, tokenizer)).strip() == text:
            raise GptlabError(
                f"For {format.platform}, the tokenizer of {model} gives wrong ids for {text!r}. "
                f"{TOKENIZER_REMEDY}"
            )
        unusual["characters that have no token"] = text
    return [name for name, text in unusual.items() if text in wrong]


def _write_word_search(vocabulary: Vocabulary, suggesting: Suggesting, draft: Path) -> None:
    """Write the tables of Swift's `WordSearch`."""
    folder = draft / FOR_SWIFT
    pieces = zip(vocabulary.pieces.keys, vocabulary.pieces.tokens, strict=True)
    tables = string_table("pieces", pieces) | suggesting.blocking.tables()
    (folder / "pieces.safetensors").write_bytes(save(tables))
    if suggesting.words:
        (draft / LEXICON).write_bytes(save(suggesting.words.arrays(vocabulary)))
    if suggesting.language:
        (folder / "DICTIONARY_LICENSE.txt").write_text(dictionary.licence(), encoding="utf-8")


def _write_for_swift(shipped: ShippedTokenizer, vocabulary: Vocabulary, folder: Path) -> None:
    """Write the Swift's BPE file, mend the config for swift-transformers, and update `shipped`."""
    has_file = (folder / "tokenizer.json").exists()  # some have only their own library's file
    saved = json.loads((folder / "tokenizer.json").read_bytes()) if has_file else SENTENCEPIECE
    kind = saved["model"]["type"]
    config = read_config(folder / "tokenizer_config.json")
    config["clean_up_tokenization_spaces"] = False  # which would lose characters while streaming
    config["tokenizer_class"] = SWIFT_TRANSFORMERS_CLASSES.get(kind, config["tokenizer_class"])
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
    shipped.kind = bpe.swift_tokenizer(saved)
    shipped.uncovered = bpe.uncovered(saved)
    if shipped.uncovered:
        remedy = "use TransformersTokenizer" if shipped.has_adapter else "implement TextTokenizer"
        warnings.warn(
            f"The exported Swift's tokenizer lacks {shipped.uncovered}, which this model uses: "
            f"{remedy}, as the folder's README shows.",
            stacklevel=7,
        )
    else:
        bpe.write(vocabulary.tokenizer.backend_tokenizer, folder / BPE_FILE)
