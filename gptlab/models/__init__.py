"""What a decoder is: one description, a file for each family, and checkpoints."""

from typing import get_args

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.files import AnyPath
from gptlab.models.base import Model, Settings, quiet_logging, require_model
from gptlab.models.checkpoints import MISMATCH, Checkpoint, locate
from gptlab.models.configs import read_config
from gptlab.models.decoder import Decoder, Part, Sizes
from gptlab.models.gemma3 import Gemma3
from gptlab.models.gpt2 import GPT2
from gptlab.models.gpt_neox import GPTNeoX
from gptlab.models.llama import Llama
from gptlab.models.qwen2 import Qwen2
from gptlab.models.qwen3 import Qwen3

AnyFamily = GPT2 | Llama | Qwen2 | Qwen3 | Gemma3 | GPTNeoX
FAMILIES: tuple[type[Model], ...] = get_args(AnyFamily)


@workers.progress("Reading the config")
def from_pretrained(source: AnyPath) -> Model:
    """Read a model from a hub name or a folder. A bare `config.json` gives random weights.

    A hub model's weights are fetched when first needed; remote code never is.
    """
    config, checkpoint = locate(source)
    for family in FAMILIES:
        if family.reads(config):
            return family.from_config(config, checkpoint, source)
    known = ", ".join(family.MODEL_TYPE for family in FAMILIES)
    what = f"The model_type of {source} is {config.get('model_type')!r}, and gptlab knows {known}"
    raise GptlabError(f"{what}. For any other, pass the torch module to convert, with inputs=.")
