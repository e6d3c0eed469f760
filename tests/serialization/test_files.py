"""A save that fails leaves the previous file intact."""

import signal
import subprocess
import sys

import pytest

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.serialization.files import write_atomically
from tests.envs import RandomEnv
from tests.helpers import create_test_model

# The kernel stops the second save after 1,000 bytes: with an error, as on a full disk, or with SIGKILL.
INTERRUPTED_SAVE_SCRIPT = """
import os, resource, signal, sys
from sb3_ppo_plus import PPOPlus
model = PPOPlus("MlpPolicy", "Pendulum-v1", n_steps=64).learn(64)
model.save("model")
model.save_replay_buffer("replay")
model.learn(64, reset_num_timesteps=False)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
if sys.argv[2] == "kill":
    signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
model.save("model") if sys.argv[1] == "model" else model.save_replay_buffer("replay")
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("target", ["model", "replay"])
def test_interrupted_save_leaves_the_previous_file_intact(target, fault, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_SAVE_SCRIPT, target, fault], cwd=tmp_path, capture_output=True, text=True
    )
    if fault == "kill":
        assert result.returncode == -signal.SIGKILL
        assert [path.stat().st_size for path in tmp_path.glob(".*.partial")] == [1000]
    else:
        assert "File too large" in result.stderr
        assert len(list(tmp_path.iterdir())) == 2
    model = PPOPlus.load(tmp_path / "model")
    model.load_replay_buffer(tmp_path / "replay")
    assert model.num_timesteps == model.replay_buffer.size() == 64


SAVE_FUNCTIONS = {
    "model": PPOPlus.save,
    "replay": PPOPlus.save_replay_buffer,
    "policy": lambda model, path: model.policy.save(path),
}


@pytest.mark.parametrize("save", SAVE_FUNCTIONS.values(), ids=SAVE_FUNCTIONS)
@pytest.mark.parametrize("through_symlink", [False, True])
def test_write_protected_file_is_not_replaced(save, through_symlink, tmp_path):
    path, link = tmp_path / "protected.bin", tmp_path / "link.bin"
    path.write_text("original")
    path.chmod(0o444)
    link.symlink_to(path)
    with pytest.raises(PermissionError, match="write-protected"):
        save(create_test_model(RandomEnv()), link if through_symlink else path)
    assert path.read_text() == "original"
    assert set(tmp_path.iterdir()) == {path, link}


def test_replacing_a_file_keeps_its_mode_and_its_symlink(tmp_path):
    path, link = tmp_path / "model.zip", tmp_path / "latest.zip"
    path.write_text("original")
    path.chmod(0o640)
    link.symlink_to(path)
    with write_atomically(tmp_path / "latest", ".zip") as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)
