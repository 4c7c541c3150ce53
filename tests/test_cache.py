import errno
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from support import TINY, error, portable, refused, wait_for

import gptlab as gl
from gptlab import cache, cli, workers
from gptlab.files import MB
from gptlab.formats import DEFAULT

pytestmark = pytest.mark.usefixtures("empty_cache")


def put(name):
    return cache.fetch(name, lambda folder: (folder / name).write_bytes(bytes(MB)))


def kept():
    return "".join(sorted(file.name for file in cache.root().glob("*/?")))


def test_a_worker_killed_while_converting_is_a_row_and_leaves_nothing():
    def kill():
        wait_for(lambda: list(cache.root().glob("*.part/scratch")))
        os.kill(pid, signal.SIGKILL)

    pid = workers.call(DEFAULT.worker, os.getpid)  # the warm one, which gets the next call
    (killer := threading.Thread(target=kill)).start()
    (run,) = gl.compare(TINY.replace(n_layer=4), [gl.Static(8)]).runs
    killer.join()
    assert "SIGKILL" in run.error and not list(cache.root().glob("*.part"))
    assert error(portable(gl.convert(TINY, gl.Static(8))), TINY, [1, 2]) < 0.03


@pytest.mark.thorough
def test_two_processes_build_an_entry_once(tmp_path):
    code = (
        "import time; from gptlab import cache\n"
        "def build(folder): print('built'); time.sleep(1); (folder / 'a').write_text('whole')\n"
        "print((cache.fetch('a', build).folder / 'a').read_text())"
    )
    both = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in "12"]
    printed = sorted(process.communicate()[0] for process in both)
    assert printed == [b"built\nwhole\n", b"whole\n"]


def test_a_full_disk_or_an_unwritable_cache_says_what_to_do(monkeypatch, tmp_path):
    def fill(folder):
        (folder / "b").write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    put("a")
    with refused("No space left.*GPTLAB_CACHE"):
        cache.fetch("b", fill)
    assert kept() == "a"
    with monkeypatch.context() as patch, refused("No space left"):
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
        gl.convert(TINY, gl.Static(8))
    (tmp_path / "file").touch()
    monkeypatch.setenv("GPTLAB_CACHE", str(tmp_path / "file/cache"))
    with refused("Cannot write to the cache.*GPTLAB_CACHE"):
        gl.convert(TINY, gl.Static(8))


def test_a_read_only_cache_still_serves(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    folder = put("a").folder
    for name in ("mkdir", "utime", "rename"):
        monkeypatch.setattr(os, name, refuse)
    assert put("a").folder == folder
    with refused("Read-only"):
        put("b")


@pytest.mark.parametrize("damage", ["cut", "lost", "half-written"])
def test_a_damaged_entry_is_rebuilt(damage):
    path = gl.convert(TINY, gl.Static(8)).path
    weights = next(path.rglob("weight.bin"))
    weights.unlink() if damage == "lost" else weights.write_bytes(b"short")
    if damage == "half-written":
        path.parent.rename(path.parent.with_suffix(".part"))
    assert error(portable(gl.convert(TINY, gl.Static(8))), TINY, [1, 2]) < 0.03
    assert len(cache.entries()) == 1


def test_changed_weights_are_not_served_stale(tmp_path):
    folder = tmp_path / 'it\'s "mon modèle"'
    for model in (TINY, TINY.replace(seed=1)):
        model.reference().save_pretrained(folder)
        package = gl.convert(gl.GPT2.from_pretrained(folder), gl.Static(8))
        assert error(portable(package.save(folder / str(model.seed))), model, [1, 2]) < 0.03


def test_a_library_upgrade_is_a_new_key(monkeypatch):
    before = gl.convert(TINY, gl.Static(8)).path
    monkeypatch.setattr(cache, "code_version", cache.code_version.__wrapped__)
    assert gl.convert(TINY, gl.Static(8)).path == before
    monkeypatch.setattr(cache, "distributions", lambda name: [SimpleNamespace(version="99")])
    assert gl.convert(TINY, gl.Static(8)).path != before


def test_the_cap_evicts_the_least_recently_used_but_never_one_in_use(monkeypatch, capsys):
    monkeypatch.setenv("GPTLAB_CACHE_MB", "2.5")
    in_use = put("a")
    for age, name in enumerate("abcb"):
        os.utime(put(name).folder, (age, age))
    put("d")
    assert kept() == "abd"

    (cache.root() / "mine.txt").touch()
    assert cli.main(["cache"]) == 0 and "holds 3.0 MB" in capsys.readouterr().out
    assert cli.main(["cache", "--clear"]) == 0
    assert kept() == "a" and (in_use.folder / "a").exists() and (cache.root() / "mine.txt").exists()


def test_saving_spares_the_users_folder_and_shares_nothing_with_the_cache(tmp_path):
    package = gl.convert(TINY, gl.Range(1, 8))
    saved = package.save(tmp_path / "out")
    weights = next(saved.rglob("weight.bin"))
    with weights.open("r+b") as file:
        file.write(bytes(4096))
    assert error(portable(package), TINY, [1, 2]) < 0.03
    with refused("exists already"):
        package.save(tmp_path / "out")
    assert weights.read_bytes().startswith(bytes(4096))
    assert error(portable(package.save(tmp_path / "out", overwrite=True)), TINY, [1, 2]) < 0.03
