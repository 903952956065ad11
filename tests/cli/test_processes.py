"""What takes real processes: signals, and several ranks on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

import hjb
from hjb import neural

PROBLEM = hjb.load_problem("double-well", steps=100)
TRAIN = "train double-well --set steps=100 --batch 33 --width 8 --out run --json"


def start(line, folder, **environment):
    command = [sys.executable, "-m", "hjb", *line.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    return subprocess.Popen(
        command, preexec_fn=heeding, cwd=folder, env=os.environ | environment, text=True, **pipes
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(line, folder):
    """What two ranks print."""
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    return subprocess.check_output(
        [sys.executable, *f"{launcher} -m hjb {line}".split()], cwd=folder, timeout=300
    )


def two_ranks(line, folder):
    """Two processes in the environment that torchrun gives them."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    return [start(line, folder, RANK=str(rank), LOCAL_WORLD_SIZE="2", **meeting) for rank in (0, 1)]


def wait_until_training(process):
    assert any("iteration" in line for line in process.stderr)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "running")])
def test_a_stopped_process_leaves_a_run_that_resumes(tmp_path, sent, status):
    process = start(f"{TRAIN} --iterations 1000000", tmp_path)
    wait_until_training(process)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate(timeout=120)[1]
    run = neural.load_run(tmp_path / "run")
    assert run.status == status
    assert (
        neural.train(PROBLEM, out=tmp_path / "run", resume=True, iterations=run.iterations + 3).status
        == "finished"
    )


def test_two_ranks_train_and_estimate_as_one_process_does(tmp_path):
    assert json.loads(torchrun(f"{TRAIN} --iterations 5", tmp_path))["ranks"] == 2
    shared, alone = (
        neural.load(tmp_path / "run"),
        neural.train(PROBLEM, batch=33, width=8, iterations=5).control,
    )
    torch.testing.assert_close(shared.weights, alone.weights, rtol=0, atol=2e-3)
    line = "estimate double-well --set steps=100 --control run --paths 1001 --no-search --json"
    found = json.loads(torchrun(line, tmp_path))
    assert found["ranks"] == 2
    np.testing.assert_allclose(
        found["log_z"], neural.estimate(PROBLEM, shared, paths=1001, search=False).log_z, rtol=1e-12
    )


def test_a_rank_that_dies_ends_the_job_with_a_checkpoint(tmp_path):
    first, second = two_ranks(f"{TRAIN} --iterations 1000000 --optimizer adam", tmp_path)
    wait_until_training(first)
    second.kill()
    second.communicate()
    assert "Another rank has stopped" in first.communicate(timeout=120)[1]
    assert first.returncode == 1
    done = neural.load_run(tmp_path / "run").iterations
    assert (
        neural.train(PROBLEM, out=tmp_path / "run", resume=True, iterations=done + 3).iterations == done + 3
    )
