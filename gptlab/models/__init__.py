"""What a decoder is: one description, a file for each family, and checkpoints."""

from typing import get_args

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.files import AnyPath
from gptlab.models.base import SAVE_IT, Model, Settings, quiet_logging, require_model
from gptlab.models.checkpoints import Checkpoint, locate
from gptlab.models.configs import read_config
from gptlab.models.decoder import Decoder, LayerKind, Part, Sizes
from gptlab.models.gemma3 import Gemma3
from gptlab.models.gpt2 import GPT2
from gptlab.models.gpt_neox import GPTNeoX
from gptlab.models.granite import Granite
from gptlab.models.lfm2 import LFM2
from gptlab.models.llama import Llama
from gptlab.models.mistral import Mistral
from gptlab.models.olmo2 import OLMo2
from gptlab.models.phi3 import Phi3
from gptlab.models.qwen2 import Qwen2
from gptlab.models.qwen3 import Qwen3
from gptlab.models.smollm3 import SmolLM3
from gptlab.models.tensors import MISMATCH
from gptlab.models.unsupported import rough_size

AnyFamily = (
    GPT2
    | GPTNeoX
    | Llama
    | Mistral
    | Phi3
    | Qwen2
    | Qwen3
    | Gemma3
    | OLMo2
    | SmolLM3
    | Granite
    | LFM2
)
FAMILIES: tuple[type[Model], ...] = get_args(AnyFamily)


@workers.progress("Reading the config")
def from_pretrained(source: AnyPath) -> Model:
    """Read a model from a hub name or a folder. A bare `config.json` gives random weights.

    A hub model's weights are fetched when first needed; remote code never is.
    """
    if hasattr(source, "save_pretrained"):
        raise GptlabError(f"from_pretrained takes a hub name or a folder. {SAVE_IT}.")
    config, checkpoint = locate(source)
    for family in FAMILIES:
        if family.reads(config):
            return family.from_config(config, checkpoint, source)
    known = ", ".join(family.FAMILY for family in FAMILIES)
    size = rough_size(config, checkpoint)
    raise GptlabError(
        f"The model_type of {source} is {config.get('model_type')!r}, "
        f"which gptlab cannot convert. {size} Choose a model of one of these families: {known}."
    )
