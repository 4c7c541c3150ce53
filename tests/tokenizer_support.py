"""Small tokenizers of every kind, which transformers alone made, and texts to try them on."""

import json
import random

from support import ROOT, checkpoint

LINES = (ROOT / "data/passage.txt").read_text().splitlines() + ["Déjà vu,    你好 世界 1234"] * 9
CHATML = (
    "{% if messages[0].role != 'system' %}<s>system\nBe brief.</s>\n{% endif %}"
    "{% for each in messages %}<s>{{ each.role }}\n{{ each.content | trim }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
FRAGMENTS = [
    *"the The THE rain don't I'm we'll WE'LL x naïve café Ångström straße İ ﬁ".split(),
    *"😀 👍🏽 👨‍👩‍👧 ❤️ 🇫🇷 你好 世界 こんにちは 안녕 Привет مرحبا नमस्ते ไทย".split(),
    *"“ ” ’s … — . , !? $ () ' \" \\ / @ # _ ▁ Ġ 0 7 42 2026 3.14 1,000,000 ٣ ½ ²".split(),
    *["e\u0301", "\u0301", "\u1112\u1161", "\u00a0", "\u3000", "\u200b", "\u212b", "\x7f"],
    *[" ", " ", " ", " ", " ", " ", "  ", "   ", " " * 9, " " * 30, "\n", "\n\n", "\t", "\r\n"],
]


def seeded_texts(count, extra=()):
    """Emoji, CJK, accents, curly quotes, digits and runs of spaces, among English words."""
    chance = random.Random(0)
    words = " ".join(LINES).split()
    pools = [FRAGMENTS, FRAGMENTS, [*FRAGMENTS, *extra], [f" {word}" for word in words]]
    return [
        "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randint(0, 14)))
        for _ in range(count)
    ]


def _trained(splitter, size, specials, alphabet=()):
    from tokenizers import Tokenizer, models, trainers

    made = Tokenizer(models.BPE())
    made.pre_tokenizer = splitter
    options = {"special_tokens": specials, "initial_alphabet": list(alphabet)}
    made.train_from_iterator(
        LINES, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    )
    model = json.loads(made.to_str())["model"]
    return {"vocab": model["vocab"], "merges": list(map(tuple, model["merges"]))}


def make_tokenizer(kind):
    import transformers
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    if kind in ("llama", "gemma", "first llama"):
        specials = [
            "<unk>",
            "<s>",
            "</s>",
            "<pad>",
            "<mask>",
            *map("<0x{:02X}>".format, range(256)),
        ]
        tables = _trained(pre_tokenizers.Metaspace(), 700, specials)
        family = transformers.GemmaTokenizer if kind == "gemma" else transformers.LlamaTokenizer
        made = family(**tables, **ends, add_bos_token=True)
        if kind != "first llama":
            return made
        backend = made.backend_tokenizer
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer, backend.pre_tokenizer = normalizers.Sequence(steps), None
    elif kind in ("qwen", "llama 3", "granite"):
        splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tables = _trained(splitter, 700, ["<s>", "</s>"], splitter.alphabet())
        made = transformers.Qwen2Tokenizer(**tables, **ends, unk_token=None, pad_token=None)
        if kind == "qwen":
            return made
        backend = made.backend_tokenizer
        backend.model.ignore_merges = True
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, splitter])
        if kind == "granite":  # which keeps what its pattern matches, here all but tabs
            words = Regex(r" ?\p{L}+|\p{N}{1,3}|[^\t\p{L}\p{N}]")
            kept = pre_tokenizers.Split(words, "removed", invert=True)
            as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            backend.pre_tokenizer = pre_tokenizers.Sequence([kept, as_bytes])
    else:
        backend = Tokenizer(getattr(models, kind)())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        options = {"special_tokens": ["<unk>", "<s>", "</s>"], "show_progress": False}
        options |= {"unk_token": "<unk>"} if kind == "Unigram" else {}
        backend.train_from_iterator(
            LINES, getattr(trainers, f"{kind}Trainer")(vocab_size=300, **options)
        )
        if kind == "WordLevel":
            backend.model.unk_token = "<unk>"
    return transformers.TokenizersBackend(tokenizer_object=backend, **ends)


def speaking(folder, kind, model_type="llama", template=None, **config):
    """A tiny checkpoint with a tokenizer of that kind."""
    tokenizer = make_tokenizer(kind)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    return checkpoint(folder, model_type, **sizes | config)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
