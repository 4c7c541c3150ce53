"""Models and oracles that many tests share."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

import gptlab as gl

ROOT = Path(__file__).parent.parent
POST = gl.GPT2(n_embd=192, n_layer=1, n_head=6, n_inner=768)
POST_SHAPES = [gl.Static(64), gl.Range(1, 64), gl.Range(1, 512), gl.Enumerated(range(10, 61, 10))]
# Large weights, so that a wrong mask or position moves the logits far beyond rounding.
TINY = gl.GPT2(16, 1, 2, vocab_size=100, n_positions=128, initializer_range=0.3)
TINY_LLAMA = gl.Llama(64, 2, 4, 2, 96, vocab_size=100, n_positions=128, initializer_range=0.15)
SETTINGS = {
    "activation_function": "relu",
    "layer_norm_epsilon": 0.1,
    "scale_attn_weights": False,
    "scale_attn_by_inverse_layer_idx": True,
    "reorder_and_upcast_attn": True,
    "tie_word_embeddings": False,
    "n_inner": 24,
}
FAMILIES = ("gpt2", "llama", "qwen2", "qwen3", "gemma3_text", "gpt_neox")
FAMILIES += ("mistral", "phi3", "olmo2", "smollm3", "granitemoehybrid", "lfm2")
# What a tiny model of these families has in place of transformers' defaults, so that each switch
# of the family is on.
OWN_SETTINGS = {
    "mistral": {"sliding_window": 5},
    "smollm3": {"no_rope_layer_interval": 2},
    "granitemoehybrid": {
        "num_local_experts": 0,
        "mamba_n_heads": 1,
        "position_embedding_type": "rope",
        "embedding_multiplier": 3,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.2,
        "logits_scaling": 1.6,
    },
    "lfm2": {"full_attn_idxs": [1], "block_auto_adjust_ff_dim": False},
}
MARKUP = "<img src=x onerror=alert(1)>$a$%{x}"

EFFORT = int(os.environ.get("GPTLAB_TEST_EFFORT", 1))
seeded = settings(
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)

torch.set_num_threads(1)


def need(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def ids_for(model, length, seed=1):
    return np.random.default_rng(seed).integers(model.vocab_size, size=length).tolist()


def expected(model, ids):
    with torch.no_grad():
        return model.reference()(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def error(loaded, model, ids):
    actual = loaded.logits(ids)
    return np.abs(actual - expected(model, ids)[-len(actual) :]).max()


def checkpoint(folder, model_type, dtype=torch.float32, change=None, shard="1GB", **config):
    """A tiny seeded checkpoint that transformers alone made, with gains and biases off default."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"vocab_size": 90, "max_position_embeddings": 64, "initializer_range": 0.15}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 48}
    if model_type not in ("gpt2", "gpt_neox"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    if model_type in ("phi3", "smollm3"):
        sizes["pad_token_id"] = None
    config = sizes | OWN_SETTINGS.get(model_type, {}) | config
    if model_type == "lfm2":  # whose heads always fill the width
        del config["head_dim"]
    if model_type == "granitemoehybrid":
        config["layer_types"] = ["full_attention"] * config["num_hidden_layers"]
        config["shared_intermediate_size"], config["intermediate_size"] = (
            config["intermediate_size"],
            8,
        )
    torch.manual_seed(0)
    built = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **config))
    with torch.no_grad():
        for parameter in built.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
        if change:
            change(built)
    built.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return gl.from_pretrained(folder)


def with_tokenizer(folder, starts=False, model_type="llama", **config):
    """A tiny checkpoint with a byte-level tokenizer of its own. It `starts` texts with a token."""
    from tokenizers import ByteLevelBPETokenizer, processors
    from transformers import TokenizersBackend

    trained = ByteLevelBPETokenizer()
    lines = (ROOT / "data/passage.txt").read_text().splitlines()
    trained.train_from_iterator(lines, 400, show_progress=False, special_tokens=["<s>", "</s>"])
    if starts:
        trained.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer = TokenizersBackend(
        tokenizer_object=trained._tokenizer, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    return checkpoint(folder, model_type, vocab_size=len(tokenizer) + 3, **config)


def portable(package, **options):
    return gl.load(package, "portable", **options)


def thorough(*values):
    """A case that `make test-quick` leaves out."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def refused(match):
    return pytest.raises(gl.GptlabError, match=match)


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


@contextmanager
def jupyter_server(command, home, cwd=None):
    """The details of the server that `command` starts, once it listens."""

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex((server["hostname"], server["port"])) == 0

    settings = "c.LabApp.open_browser = False\nc.ServerApp.port = 0"
    (home / "jupyter_server_config.py").write_text(settings)
    places = (
        "JUPYTER_RUNTIME_DIR",
        "JUPYTER_CONFIG_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
    )
    environment = os.environ | dict.fromkeys(places, str(home))
    with subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True) as process:
        try:
            wait_for(lambda: list(home.glob("jpserver-*.html")))
            server = json.loads(next(home.glob("jpserver-*.json")).read_text())
            wait_for(is_listening)
            yield server
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def build(body, folder, target="iOS18", inputs=None, **specs):
    """A package that coremltools builds from `body`, op for op. `specs` are shapes or specs."""
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import Function, Program

    specs = {k: mb.TensorSpec(v) if isinstance(v, tuple) else v for k, v in specs.items()}
    with Function(specs, opset_version=ct.target[target]) as function:
        results = body(mb, **function.inputs)
        function.set_outputs(results if isinstance(results, list) else [results])
    program = Program()
    program.add_function("main", function)
    ct.convert(
        program,
        inputs=inputs,
        minimum_deployment_target=ct.target[target],
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(folder / "built.mlpackage"))
    return folder / "built.mlpackage"


def converted(module, example, path, target="iOS16", **options):
    """A package that plain coremltools makes of a torch module."""
    import coremltools as ct

    options.setdefault("inputs", [ct.TensorType("x", example.shape, example.numpy().dtype.type)])
    traced = torch.jit.trace(module.eval(), example)
    target = ct.target[target]
    ct.convert(traced, minimum_deployment_target=target, skip_model_load=True, **options).save(
        str(path)
    )
    return path


def edited(package, folder, change):
    """A copy of `package` whose `Model` message `change` has edited."""
    from gptlab.formats.coreml import reader

    copy = Path(shutil.copytree(package, folder / "edited.mlpackage"))
    file, model = reader.open_model(copy)
    change(model)
    file.write_bytes(model.SerializeToString())
    return copy


def parses_as_swift(source):
    import tree_sitter
    import tree_sitter_swift

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_swift.language()))
    assert parser.parse(b"func broken( {").root_node.has_error
    return not parser.parse(source.encode()).root_node.has_error


def thrice(*messages):
    """Each in three different messages, so that a lexicon keeps its phrases."""
    return [f"{message} {end}" for message in messages for end in ("Yes", "No", "Okay")]


def bytes_in(path):
    """The names and contents of all the files at `path`, with archives unpacked."""
    found = []
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        found += [str(file.relative_to(path.parent)).encode(), file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                found += map(archive.read, archive.namelist())
    return b"\n".join(found)
