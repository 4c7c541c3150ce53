"""Long work shows its stage and its time in a terminal. `test_report.py` has the notebook's."""

import io
import sys

import pytest
from support import TINY, checkpoint, wait_for

import gptlab as gl
from gptlab import workers
from gptlab.workers import jobs


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(jobs, "DELAY", 0.0)


def test_a_terminal_sees_the_stage_which_an_interrupt_clears(at_once, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(KeyboardInterrupt), workers.progress("First", lambda: "1 of 2. "):
        with workers.progress("Inner"):
            workers.stage("Second")
            wait_for(lambda: "1 of 2. Second… " in terminal.getvalue())
        raise KeyboardInterrupt
    assert "Inner" not in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")


def test_a_log_file_gets_no_line(at_once, capsys):
    with workers.progress("Quiet"):
        workers.pause(0.05)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "verb", "convert compare measure sweep quality advise check load complete trace".split()
)
def test_each_slow_verb_starts_a_line(verb, at_once, monkeypatch):
    package, lines = gl.convert(TINY, gl.Static(8)), []
    arguments = {
        "convert": (TINY, gl.Static(8)),
        "compare": (TINY, []),
        "sweep": (TINY,),
        "quality": (TINY, package),
        "advise": (TINY, 48, 8),
        "complete": (TINY, package, "a"),
    }
    monkeypatch.setattr(jobs, "copy_context", lambda: lines.append(verb) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        getattr(gl, verb)(*arguments.get(verb, [package]))
    assert lines == [verb]


def test_a_worker_reports_how_far_it_is(tmp_path):
    model, said = checkpoint(tmp_path, "llama"), []
    job = workers.Job(lambda stage, is_new: said.append(stage))
    job.run(gl.quality, model, gl.convert(model, gl.Static(8)), list(range(20)))
    assert said[-1].endswith("19 of up to 19 tokens")
