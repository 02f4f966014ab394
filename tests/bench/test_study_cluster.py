import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import psutil
import pytest

from edge_bench.study import cluster
from edge_bench.study.grid import lay_out
from edge_bench.study.resolve import load_study
from edge_bench.study.run import run_study
from edge_runner import InputError
from tests.support.studies import counts, furnish, run_cells_in_this_process, statuses, write_study

pytestmark = pytest.mark.slow

STUDY = """
models = [{ model = "a.onnx", objectives = "suppress" }, "b.onnx"]
datasets = "figures"
patches = "green.png"
transfer = true
training = { data = "figures", epochs = 40 }
sweeps.scale = 0.3
"""
# Dask's commands serve HTTP on every interface unless told otherwise.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@contextmanager
def two_workers(folder):
    """Each has two threads, and the second a GPU resource. Gives a client and their processes."""
    from distributed import Client

    def start(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            *LOOPBACK,
            "--scheduler-file",
            folder / "dask.json",
        ]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL)

    worker = ("worker", "--no-nanny", "--nthreads", "2", "--local-directory", folder)
    processes = [start("scheduler", "--port", "0"), start(*worker), start(*worker, "--resources", "GPU=1")]
    try:
        wait_for((folder / "dask.json").exists)
        with Client(scheduler_file=str(folder / "dask.json"), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            sockets = [
                each for process in processes for each in psutil.Process(process.pid).net_connections()
            ]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def desk(tmp_path, toy_models, figures):
    return furnish(tmp_path / "desk", toy_models, figures)


def test_a_cluster_that_loses_a_worker_gives_the_results_of_a_local_run(
    desk, store, tmp_path, monkeypatch, caplog
):
    path = write_study(desk, STUDY)
    with two_workers(tmp_path) as (client, workers), ThreadPoolExecutor() as pool:
        running = pool.submit(run_study, path, scheduler=client.scheduler.address)
        checkpoint = wait_for(lambda: next(store.glob("cells/train/*/*.checkpoint"), None))
        # Work without a GPU goes to the worker without one first.
        (trainer,) = psutil.Process(workers[0].pid).children()
        trainer.suspend()
        assert not checkpoint.with_suffix("").exists()
        os.kill(workers[0].pid, signal.SIGKILL)
        workers[0].wait()
        trainer.resume()
        spread = running.result(timeout=300)
        assert not trainer.is_running() or trainer.status() == psutil.STATUS_ZOMBIE
    assert "was lost; 'train a suppress' goes on elsewhere" in caplog.text
    assert set(statuses(spread).values()) == {"done"}
    assert "shared a machine" in spread["notes"][0]

    monkeypatch.setenv("EDGEPATCH_HOME", str(tmp_path / "another store"))
    run_cells_in_this_process(monkeypatch)
    local = run_study(path)
    assert set(statuses(local).values()) == {"done"}
    assert counts(spread) == counts(local)


def test_gpu_cells_go_to_gpu_workers_one_at_a_time_and_missing_things_are_refused(desk, tmp_path):
    path = write_study(desk, STUDY.replace("epochs = 40", 'device = "cuda"'))
    train, *measures = lay_out(load_study(path))
    assert train.uses_gpu
    with two_workers(tmp_path) as (client, workers):
        address = client.scheduler.address
        with (
            pytest.raises(InputError, match=r"does not share .*absent"),
            cluster.connect(address, [desk / "absent"]),
        ):
            pass

        def stand_in_for_the_work():
            def perform(cell, inputs):
                started = time.time()
                time.sleep(0.5)
                return (os.getpid(), started, time.time())

            cluster.perform = perform

        client.run(stand_in_for_the_work)
        cells = [*(replace(train, name=f"gpu {n}") for n in range(3)), *measures]
        with cluster.connect(address, []) as engine:
            for cell in cells:
                engine.submit(cell, {})
            spans = dict(engine.next_outcome() for _ in cells)
        assert {spans[f"gpu {n}"][0] for n in range(3)} == {workers[1].pid}
        for worker in workers:
            own = sorted(span for span in spans.values() if span[0] == worker.pid)
            assert len(own) >= 2
            assert all(earlier[2] <= later[1] for earlier, later in pairwise(own))

        workers[1].kill()
        wait_for(lambda: len(client.nthreads()) == 1)
        with pytest.raises(InputError, match="--resources GPU=1"):
            run_study(path, scheduler=address)


def test_a_scheduler_that_is_not_there_is_refused(desk, monkeypatch):
    monkeypatch.setattr(cluster, "_WAIT_SECONDS", 1)
    with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
        run_study(write_study(desk, STUDY), scheduler="tpc://127.0.0.1:1")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            run_study(write_study(desk, STUDY), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
