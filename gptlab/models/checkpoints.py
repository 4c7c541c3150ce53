"""A pretrained model's files, in a hub repository or a folder. `tensors.py` reads its weights."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, structs

from gptlab import cache, files
from gptlab.errors import GptlabError
from gptlab.models import hub
from gptlab.models.configs import Config, read_config

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(?<!\.json)")
ADAPTER = re.compile(r"adapter_(config\.json|model\.\w+)")
SAMPLES = 4096  # of each file, for its digest
SAMPLE_BYTES = 256
KNOWN = files.read_table("models/checkpoints.toml")
WEIGHT_FILES = KNOWN["weight_files"]
SMALL_FILES = re.compile(  # the card, and what transformers reads beside the weights
    r"(config|generation_config|tokenizer\w*|special_tokens_map|added_tokens|vocab)\.json"
    r"|README\.md|merges\.txt|\w+\.model|chat_template\.\w+|additional_chat_templates/[^/]+"
)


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
        """The part that is known to differ: "weights" or "tokenizer".

        A new commit on the hub does not count, since it may change only the model card.
        """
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

    def awaits_download(self) -> bool:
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
            raise GptlabError(f"{self.folder} holds {KNOWN['adapter']}.")
        if not (path := self.file("config.json")):
            self._refuse_if_recognised()
        return read_config(path or Path(self.source, "config.json"))

    def _refuse_if_recognised(self) -> None:
        """If the folder is some training tool's output, say how to make it a checkpoint."""
        for pattern, what in KNOWN["folders"].items():
            if self.folder and any(Path(self.folder).glob(pattern)):
                raise GptlabError(f"{self.folder} holds {what}.")

    def weight_files(self) -> list[Path]:
        if self.awaits_download():
            self._with_small_files()  # these go first: offline, weights mean that all is there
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

    def for_transformers(self) -> str:
        """A folder that transformers can load.

        It reads only plain UTF-8, so JSON with a byte order mark, as Windows saves it, is copied.
        """
        paths = self.local_files() if self.folder else []
        marked = [path for path in paths if path.suffix == ".json" and _has_byte_order_mark(path)]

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
        return any(map(self.file, KNOWN["tokenizer_files"]))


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


def _has_byte_order_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(1).isascii()


@lru_cache(maxsize=64)
def _digested(checkpoint: Checkpoint, fingerprint: object) -> Checkpoint:
    """`fingerprint` is only a key for the cache, so the files are read again if they change."""
    weights = checkpoint.weight_files()
    vocabulary = filter(None, map(checkpoint.file, [*KNOWN["tokenizer_files"], "merges.txt"]))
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
