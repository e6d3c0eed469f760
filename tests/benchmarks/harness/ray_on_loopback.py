"""Starts a Ray head and a worker, and runs a grid on them. test_execution.py runs this in new Linux namespaces."""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

from benchmarks.harness.execution import run_grid
from benchmarks.harness.runs import Run

HOST = "127.0.0.2"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

if __name__ == "__main__":
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
    start_command = [
        Path(sys.executable).with_name("ray"),
        "start",
        f"--node-ip-address={HOST}",
        "--object-store-memory=80000000",
    ]
    # The head has no CPUs, so the runs are scheduled on the worker.
    head_options = [
        "--head",
        "--port=6379",
        "--num-cpus=0",
        "--include-dashboard=false",
        "--disable-usage-stats",
        f"--temp-dir={Path.home()}",
    ]
    subprocess.run([*start_command, *head_options], check=True)
    subprocess.run([*start_command, f"--address={HOST}:6379", "--num-cpus=1"], check=True)
    runs = [Run("short", "ppo_plus", task, 0, 32, {"n_steps": 32}) for task in ("Missing-v0", "CartPole-v1")]
    print(f"failures: {run_grid(runs, Path(sys.argv[1]), ray_address=f'{HOST}:6379')}")
