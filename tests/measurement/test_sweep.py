import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import POST, TINY, need, refused, wait_for

import gptlab as gl
from gptlab.files import MB
from gptlab.measurement import trials


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes on loopback, with a cache that this process never sees."""
    try:
        import distributed
    except ImportError:
        need("the cluster extra is not installed")
    environment = {"GPTLAB_CACHE": str(tmp_path_factory.mktemp("far"))}
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": environment}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as made,
    ):
        yield made


def test_rows_come_in_grid_order_and_a_failure_is_a_row():
    study = gl.sweep(
        TINY, n_head=[2, 3], shape=[gl.Range(1, 4), gl.Range(1, 16)], runtime="portable"
    )
    table = study.table()
    assert table[["n_head", "shape"]].values.tolist() == [
        [h, f"range 1-{n}"] for h in (2, 3) for n in (4, 16)
    ]
    assert table.error[:2].isna().all() and table.error[2:].str.contains("divisible").all()
    assert table.host.notna().all()
    assert list(study.plot(x="length").data[0].x) == [4, 16]
    assert list(study.plot(x="shape", y="n_head").data[0].y) == [2]


@pytest.mark.thorough
def test_ctrl_c_keeps_what_is_done_and_a_rerun_resumes(monkeypatch):
    grid, remember = {"shape": gl.Range(1, 16), "length": range(1, 9)}, trials._remember

    def interrupt(key, run):
        remember(key, run)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trials, "_remember", interrupt)
        (kept,) = gl.sweep(TINY, **grid).runs
    whole = gl.sweep(TINY, **grid)
    assert [run.length for run in whole.runs] == [*range(1, 9)] and kept in whole.runs
    assert kept not in gl.sweep(TINY, resume=False, shape=grid["shape"], length=kept.length).runs


@pytest.mark.thorough
def test_parallel_footprints_agree_with_serial_ones():
    grid = {"shape": gl.Range(1, 512), "length": [64, 128, 256], "runtime": "portable"}
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(3) as three:
        serial, parallel = (
            gl.sweep(POST, executor=pool, resume=False, **grid) for pool in (one, three)
        )
    for alone, together in zip(serial.runs, parallel.runs, strict=True):
        assert abs(alone.peak - together.peak) <= 0.05 * alone.peak + 2 * MB


@pytest.mark.thorough
def test_a_cluster_that_loses_a_worker_gives_every_row(client):
    def end_a_busy_worker():
        pids = client.run(os.getpid)
        busy = wait_for(lambda: [name for name, tasks in client.call_stack().items() if tasks])
        os.kill(pids[busy[0]], signal.SIGKILL)
        ended.append(busy[0])

    ended = []
    (killer := threading.Thread(target=end_a_busy_worker)).start()
    study = gl.sweep(TINY, executor=client, shape=gl.Range(1, 8), length=range(1, 7))
    killer.join()
    assert ended and [(run.length, run.error) for run in study.runs] == [
        (n, None) for n in range(1, 7)
    ]


@pytest.mark.thorough
def test_a_folder_of_weights_travels_to_the_cluster(client, tmp_path, monkeypatch):
    def hide_it_after(*arguments, **options):
        shutil.rmtree(tmp_path / "mine")
        return scatter(*arguments, **options)

    TINY.reference().save_pretrained(tmp_path / "mine")
    model, scatter = gl.from_pretrained(tmp_path / "mine"), client.scatter
    monkeypatch.setattr(client, "scatter", hide_it_after)
    (run,) = gl.sweep(model, executor=client, shape=gl.Static(4)).runs
    assert (run.model, run.error) == ("mine", None)


@pytest.mark.thorough
def test_core_ml_points_go_only_to_workers_that_declare_it(client):
    with refused("No worker of the cluster has Core ML"):
        gl.sweep(TINY, executor=client, runtime=["portable", "coreml"])
    mac = next(iter(client.nthreads()))

    async def declare(dask_worker):
        await dask_worker.set_resources(coreml=1)

    client.run(declare, workers=[mac])
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    gl.sweep(TINY, executor=client, shape=gl.Range(1, 8), runtime="coreml", length=[1, 2, 3])
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert {name: after[name] - before[name] for name in before if after[name] > before[name]} == {
        mac: 3
    }


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"n_layers": [1]}, "nothing called 'n_layers'"),
        ({"seed": range(10**9)}, "1 to 10,000"),
        ({"seed": []}, "0 points"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with refused(message):
        gl.sweep(TINY, **grid)
