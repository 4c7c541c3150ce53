"""A real Jupyter kernel, stopped in the middle of a conversion."""

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support import is_gone, wait_for

CELL = """
import gptlab as gl
(run,) = gl.compare(gl.GPT2(16, {}, 2, vocab_size=100), [gl.Static(8)]).runs
assert run.error is None
"""


@pytest.mark.thorough
def test_an_interrupted_kernel_goes_on_and_a_killed_one_leaves_no_process(empty_cache):
    def run(layers):
        # By default, a kernel also drops the cells that arrive just after it reports an error.
        return client.execute(CELL.format(layers), stop_on_error=False)

    def reply_to(request):
        # A kernel that was slow to start has answered the client's greeting more than once.
        while True:
            message = client.get_shell_msg(timeout=60)
            if message["parent_header"]["msg_id"] == request:
                return message["content"]

    def converting_processes():
        wait_for(lambda: list(empty_cache.glob("*.part/scratch")))
        return kernel.children(recursive=True)

    manager, client = start_new_kernel()
    kernel = psutil.Process(manager.provisioner.pid)
    try:
        request = run(layers=48)
        family = converting_processes()
        manager.interrupt_kernel()
        assert reply_to(request)["ename"] == "KeyboardInterrupt"
        assert not list(empty_cache.iterdir())
        wait_for(lambda: any(is_gone(process.pid) for process in family))

        assert reply_to(run(layers=1))["status"] == "ok"

        run(layers=48)
        family = converting_processes()
        kernel.kill()
        wait_for(lambda: all(is_gone(process.pid) for process in family))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
