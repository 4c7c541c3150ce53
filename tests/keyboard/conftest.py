import pytest
from support import with_tokenizer

import gptlab as gl


@pytest.fixture(scope="session")
def flat(tmp_path_factory):
    """Every token is as likely as any other, so the lexicon's counts decide."""

    def flatten(built):
        built.lm_head.weight.zero_()

    return with_tokenizer(tmp_path_factory.mktemp("flat"), change=flatten)


@pytest.fixture(scope="session")
def package(flat):
    return gl.convert(flat, gl.Static(32), kv_cache=True, prefill=8, logits="last")


@pytest.fixture(scope="session")
def offer(flat, package):
    loaded = gl.load(package)

    def next_words(lexicon, text, count=3, **options):
        return gl.next_words(flat, loaded, text, count, lexicon=lexicon, **options)

    return next_words
