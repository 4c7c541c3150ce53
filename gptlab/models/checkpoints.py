"""Where pretrained weights live: a hub repository or a folder. Remote code is never run."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from msgspec import Struct, structs
from safetensors import safe_open

from gptlab import cache, files, workers
from gptlab.errors import GptlabError, refusing
from gptlab.models import hub
from gptlab.models.configs import Config, read_config

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)")
ADAPTER = re.compile(r"adapter_(config\.json|model\.\w+)")
SAMPLES = 4096  # of each file, for its digest
SAMPLE_BYTES = 256
TRAINING = files.read_table("models/checkpoints.toml")
WEIGHT_FILES = TRAINING["weight_files"]
WRAPPERS, HARMLESS = (re.compile(TRAINING[name]) for name in ("wrappers", "harmless"))
SMALL_FILES = re.compile(  # the card, and what transformers reads beside the weights
    r"(config|generation_config|tokenizer\w*|special_tokens_map|added_tokens|vocab)\.json"
    r"|README\.md|merges\.txt|\w+\.model|chat_template\.\w+|additional_chat_templates/[^/]+"
)
MISMATCH = "check that the two belong together"
SAMPLE_TEXT = "We don't meet at 10, but in the café."


class Checkpoint(Struct, frozen=True):
    name: str
    folder: str | None = None  # absolute
    revision: str | None = None  # the hub's commit
    # Digests of a folder's contents. A file from an earlier release may have only the first.
    digest: str | None = None  # of samples of the weights
    weights: str | None = None
    vocabulary: str | None = None

    @property
    def source(self) -> str:
        """What `from_pretrained` takes."""
        return self.folder or self.name

    def fingerprint(self) -> object:
        """A key that changes whenever the weights may have, since any write moves a ctime."""
        if not self.folder:
            return self
        found = [(file.name, file.stat()) for file in self.local_files()]
        return self, tuple((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in found)

    def local_files(self) -> list[Path]:
        """A folder's config, weights and tokenizer."""
        patterns = ("*.json", "*.jinja", "merges.txt", "*.model")
        found = [file for pattern in patterns for file in Path(self.source).glob(pattern)]
        with suppress(GptlabError):  # reading the weights themselves will give the reason
            found += self.weight_files()
        return sorted(filter(Path.is_file, found))

    def current(self) -> "Checkpoint":
        """This checkpoint, with the digests that its folder has now."""
        bare = Checkpoint(self.name, self.folder)
        return _digested(bare, bare.fingerprint()) if self.folder else self

    def differing_part(self, other: "Checkpoint") -> str | None:
        """Name what is known to differ. A hub's commit may change only the model card."""
        if self.revision and other.revision:
            is_same = self.name == other.name or self.revision == other.revision
            return None if is_same else "weights"
        parts = {"vocabulary": "tokenizer", "digest": "weights", "weights": "weights"}
        for field, part in parts.items():
            ours, theirs = getattr(self, field), getattr(other, field)
            if ours and theirs and ours != theirs:
                return part
        return None

    def file(self, name: str) -> Path | None:
        """One of the checkpoint's files, downloaded if need be."""
        if self.folder:
            path = Path(self.folder, name)
            return path if path.exists() else None
        if not self.revision:
            raise GptlabError(f"The folder of {self.name} is not known: pass the model itself.")
        return hub.file(self.name, self.revision, name)

    def _awaits_download(self) -> bool:
        if not self.revision:
            return False
        return not any(hub.cached(self.name, self.revision, name) for name in WEIGHT_FILES)

    def _with_small_files(self) -> Path:
        """The folder, or the hub's cache of one, with all of the configs and the tokenizer."""
        if self.revision:
            for name in filter(SMALL_FILES.fullmatch, hub.names(self.name, self.revision)):
                self.file(name)
        config = self.file("config.json")
        return config.parent if config else Path(self.source)

    def config(self) -> Config:
        names = os.listdir(self.folder) if self.folder and os.path.isdir(self.folder) else []
        if any(map(ADAPTER.fullmatch, names)):  # even beside its base weights
            raise GptlabError(f"{self.folder} holds {TRAINING['adapter']}.")
        if not (path := self.file("config.json")):
            self._refuse_if_recognised()
        return read_config(path or Path(self.source, "config.json"))

    def _refuse_if_recognised(self) -> None:
        for pattern, what in TRAINING["folders"].items():
            if self.folder and any(Path(self.folder).glob(pattern)):
                raise GptlabError(f"{self.folder} holds {what}.")

    def weight_files(self) -> list[Path]:
        if self._awaits_download():
            self._with_small_files()  # first, as offline a copy with weights is taken to be whole
        first = next(filter(None, map(self.file, WEIGHT_FILES)), None)
        if not first:
            self._refuse_if_recognised()
            raise GptlabError(
                f"{self.source} has no model.safetensors or pytorch_model.bin. "
                "For random weights, pass the config.json itself."
            )
        if first.suffix != ".json":
            return [first]
        shards = []
        for name in sorted(set(read_config(first).get("weight_map", {}).values())):
            if not (shard := self.file(name)):
                raise GptlabError(f"{self.source} lacks its shard {name}: download it again.")
            shards.append(shard)
        return shards

    def tensors(self) -> dict[str, Callable[[], Any]]:
        """A function that reads each tensor, so that only one need be in memory at a time."""
        readers: dict[str, Callable[[], Any]] = {}
        for path in self.weight_files():
            with _reading(path):
                readers |= _readers(path)
        return readers

    def shapes(self) -> dict[str, list[int]]:
        """Each tensor's shape, from the files' headers. A pickle has none, and gives nothing."""
        if self._awaits_download():
            return hub.shapes(self.name, str(self.revision))
        shapes: dict[str, list[int]] = {}
        for path in self.weight_files():
            if path.suffix == ".safetensors":
                with _reading(path), safe_open(path, "numpy") as file:
                    for name in file.offset_keys():
                        shapes[name] = file.get_slice(name).get_shape()
        return shapes

    def differ(self, first: list[str], second: list[str]) -> bool:
        """Whether two tensors are both stored, and are not equal. Each has a choice of names."""
        stored = {WRAPPERS.sub("", name) for name in self.shapes()}
        if stored and (stored.isdisjoint(first) or stored.isdisjoint(second)):
            return False

        def compare(folder: Path) -> None:
            """This needs torch and both tensors, so its answer is kept."""
            differ = workers.call(workers.Profile(), self._differ, first + second)
            (folder / "comparison.txt").write_text("differ" if differ else "equal")

        answer = cache.fetch((self.fingerprint(), "comparison", first, second), compare)
        return (answer.folder / "comparison.txt").read_text() == "differ"

    def _differ(self, names: list[str]) -> bool:
        found = [read() for name, read in self.tensors().items() if WRAPPERS.sub("", name) in names]
        return any(not one.float().equal(other.float()) for one, other in pairwise(found))

    def used_tensors(self, wanted: set[str]) -> dict[str, Callable[[], Any]]:
        """The `wanted` tensors. Any other must be known to be harmless, and none quantised."""
        readers = {WRAPPERS.sub("", name): read for name, read in self.tensors().items()}
        used = {name: read for name, read in readers.items() if name in wanted}
        for name, read in used.items():
            if not (dtype := read().dtype).is_floating_point or dtype.itemsize < 2:
                raise GptlabError(f"{self.source} has {name} as {dtype}. {TRAINING['quantised']}")
        unused = [name for name in sorted(readers.keys() - wanted) if not HARMLESS.search(name)]
        for pattern, reason in TRAINING["tensors"].items():
            if name := next(filter(re.compile(pattern).search, unused), ""):
                raise GptlabError(
                    f"{self.source} has the tensor {name}, which its config does not call for. "
                    f"{reason}"
                )
        return used

    def load(self, architecture: Any, config: Any, wanted: set[str]) -> Any:
        """transformers' own model, read by transformers' own loader."""
        import torch

        used = self.used_tensors(wanted)
        is_wrapped = any(map(WRAPPERS.search, self.tensors()))  # which the loader would not find
        with refusing(Exception, f"Cannot load the weights of {self.source}"):
            model, report = architecture.from_pretrained(
                None if is_wrapped else self._for_transformers(),
                state_dict={name: read() for name, read in used.items()} if is_wrapped else None,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):  # transformers would make them up
            raise GptlabError(
                f"{self.source} lacks {len(missing)} weights that its config calls for, "
                f"such as {missing[0]}: {MISMATCH}."
            )
        return model

    def _for_transformers(self) -> str:
        """transformers reads only plain UTF-8, and editors on Windows add a byte order mark."""
        paths = self.local_files() if self.folder else []
        marked = [path for path in paths if path.suffix == ".json" and _is_marked(path)]

        def write_plainly(folder: Path) -> None:
            for path in paths:
                if path in marked:
                    (folder / path.name).write_bytes(files.read_text(path, limit_mb=512).encode())
                else:
                    (folder / path.name).symlink_to(path)

        if marked:
            return str(cache.fetch(self.fingerprint(), write_plainly).folder)
        return str(self._with_small_files())

    def has_tokenizer(self) -> bool:
        return any(map(self.file, TRAINING["tokenizer_files"]))

    def tokenizer(self) -> Any:
        """The checkpoint's tokenizer, or `None` if it has none."""
        from transformers import AutoTokenizer, TokenizersBackend

        def load(kind: Any) -> Any:
            return kind.from_pretrained(self._for_transformers(), trust_remote_code=False)

        if not self.has_tokenizer():
            return None
        with refusing(Exception, f"Cannot load the tokenizer of {self.source}"):
            settings = self.file("tokenizer_config.json")
            names_class = settings and read_config(settings).get("tokenizer_class")
            if names_class or not self.file("tokenizer.json"):
                return load(AutoTokenizer)
            # With no class named, transformers rebuilds the file as the family's usual tokenizer.
            own = load(TokenizersBackend)
            with suppress(Exception):
                usual = load(AutoTokenizer)
                if usual.tokenize(SAMPLE_TEXT) == own.tokenize(SAMPLE_TEXT):
                    return usual  # which knows the family's start and end tokens too
            return own


def locate(source: files.AnyPath) -> tuple[Config, Checkpoint | None]:
    """The config at a hub name, folder or file, and the weights that go with it."""
    if str(source).startswith(("http://", "https://")):
        raise GptlabError(f"{source} is a web address: give the model's hub name, as owner/name.")
    path = files.absolute(source)
    if path.is_dir():
        checkpoint = Checkpoint(path.name, folder=str(path))
        return checkpoint.config(), checkpoint.current()
    if os.path.exists(path) or not (isinstance(source, str) and HUB_NAME.fullmatch(source)):
        return read_config(path), None
    path = hub.latest_config(source)
    return read_config(path), Checkpoint(source, revision=path.parent.name)


def _is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(1).isascii()


@lru_cache(maxsize=64)
def _digested(checkpoint: Checkpoint, fingerprint: object) -> Checkpoint:
    """The files are read once, for as long as their sizes and times stay the same."""
    weights = checkpoint.weight_files()
    vocabulary = filter(None, map(checkpoint.file, [*TRAINING["tokenizer_files"], "merges.txt"]))
    digests = {"weights": _digest(weights), "vocabulary": _digest(vocabulary)}
    return structs.replace(checkpoint, digest=_sampled_digest(weights), **digests)


def _digest(paths: Iterable[Path]) -> str | None:
    digests = "".join(map(files.digest, paths))
    return hashlib.sha256(digests.encode()).hexdigest()[:16] if digests else None


def _sampled_digest(paths: list[Path]) -> str:
    """Saved studies and packages know a checkpoint by this, so it must stay as it is."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb", buffering=0) as file:
            for place in range(0, size, max(SAMPLE_BYTES, size // SAMPLES)):
                digest.update(os.pread(file.fileno(), SAMPLE_BYTES, place))
    return digest.hexdigest()[:16]


def _reading(path: Path) -> AbstractContextManager[None]:
    return refusing(Exception, f"Cannot read the weights in {path}", "Download them again.")


def _readers(path: Path) -> dict[str, Callable[[], Any]]:
    import torch

    def read(name: str) -> Any:
        with safe_open(path, "pt") as file:  # each time, so that its mapped pages are let go
            return file.get_tensor(name)

    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            return {name: partial(read, name) for name in file.offset_keys()}
    tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    return {name: tensor.detach for name, tensor in tensors.items()}
