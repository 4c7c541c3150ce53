"""What can still be said of a model whose family gptlab does not know: roughly, its size."""

import math
from contextlib import suppress

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.files import MB
from gptlab.models import tensors
from gptlab.models.checkpoints import Checkpoint
from gptlab.models.configs import Config

BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4.5}  # for a weight, with its share of scales
MOST_LAYERS = 1000  # that are worth building for a count


def rough_size(config: Config, checkpoint: Checkpoint | None) -> str:
    count = 0
    # A quantised checkpoint's header has the shapes of its packed weights.
    if checkpoint and not {"quantization_config", "quantization"} & config.keys():
        with suppress(GptlabError):
            count = sum(map(math.prod, tensors.shapes(checkpoint).values()))
    if not count:
        with suppress(GptlabError):
            count = workers.call(workers.Profile(), _counted_by_transformers, config)
    if not count:
        return "Its size is unknown."
    sizes = ", ".join(f"{count * bits / 8 / MB:,.1f} MB in {name}" for name, bits in BITS.items())
    return f"Its {count:,} parameters would take about {sizes} (planned, for the weights alone)."


def _counted_by_transformers(config: Config) -> int:
    """With no header to read, the model is built with weights that take no memory."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    settings = AutoConfig.for_model(**config)
    if getattr(settings, "num_hidden_layers", 0) > MOST_LAYERS:
        return 0
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(settings, trust_remote_code=False)
    return int(model.num_parameters())
