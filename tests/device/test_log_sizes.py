"""Long lines, long logs and large uploads."""

from types import SimpleNamespace

import pytest
from jupyter_server.serverapp import ServerApp

import gptlab as gl
from gptlab import cli
from gptlab.device.logs import log as logs
from gptlab.files import MB


def test_what_follows_a_long_line_is_read():
    log = gl.read_log(f"01-02 03:04:05.678  100  100 E{' ' * 80_000}x\nE/Tag( 1): end")
    assert list(log.records.message) == ["end"]


def test_the_viewer_searches_categories_and_pages_through_the_results():
    line = "2026-03-14 09:41:02.104 E  Notes[812:1a2b] [com.example:{}] step {}.\n"
    text = "".join(line.format("tokens" if n % 2 else "views", n) for n in range(900))
    viewer = gl.read_log(text).viewer()
    viewer._filter.value = "TOKENS"
    viewer._number.value = 3
    table = str(viewer._page()[2])
    assert "Showing 50 of 900" in table and "Page 3 of 3" in table
    assert "step 899." in table and "step 1." not in table
    viewer._filter.value = "step 2."
    assert viewer._number.value == 1 and "Showing 1 of 900" in str(viewer._page()[2])


@pytest.mark.thorough
def test_a_large_upload_is_read_or_refused_with_the_limit(monkeypatch):
    content = memoryview((b"I/Notes( 1): " + b"word " * 200 + b"\n") * 15_600)
    upload = SimpleNamespace(new=[SimpleNamespace(name="big.log", content=content)])
    viewer = gl.read_log("made_up_iphone.log").viewer()
    viewer._read(upload)
    assert len(content) > 15 * MB and len(viewer.log.records) == 15_600
    monkeypatch.setattr(logs, "LIMIT_MB", 10)
    viewer._read(upload)
    assert "limit of 10 MB" in viewer._status.value


def test_lab_lets_such_an_upload_through_its_websocket(tmp_path, monkeypatch):
    command = []
    monkeypatch.setattr("os.execv", lambda _, arguments: command.extend(arguments))
    cli.main(["lab", str(tmp_path)])
    server = ServerApp()
    server.parse_command_line([flag for flag in command if flag.startswith("--ServerApp.")])
    assert server.tornado_settings["websocket_max_message_size"] > logs.LIMIT_MB * MB
