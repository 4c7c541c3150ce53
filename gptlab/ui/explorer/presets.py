"""The models that the explorer offers.

A hub model's sizes are written here, so that choosing it needs no network until Run is pressed.
"""

from gptlab.models import GPT2, Checkpoint, GPTNeoX, Llama

SMALL_GPT2 = GPT2()  # the readings in `post_readings.csv` are of this one
PYTHIA = GPTNeoX(
    n_embd=256,
    n_layer=6,
    n_head=8,
    n_inner=1024,
    vocab_size=50304,
    checkpoint=Checkpoint("EleutherAI/pythia-31m"),
)
DISTILGPT2 = GPT2(n_embd=768, n_layer=6, n_head=12, checkpoint=Checkpoint("distilbert/distilgpt2"))
FULL_GPT2 = GPT2(n_embd=768, n_layer=12, n_head=12, checkpoint=Checkpoint("openai-community/gpt2"))
SMOLLM2 = Llama(
    n_embd=576,
    n_layer=30,
    n_head=9,
    n_kv_head=3,
    n_inner=1536,
    vocab_size=49152,
    n_positions=8192,
    tie_word_embeddings=True,
    checkpoint=Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct"),
)
SMALL_LLAMA = Llama(n_kv_head=2, tie_word_embeddings=True)

PRESETS = [SMALL_GPT2, PYTHIA, DISTILGPT2, FULL_GPT2, SMOLLM2, SMALL_LLAMA]
