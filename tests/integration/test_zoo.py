"""The stock RL Zoo. Its scripts run in this process, to save their startup time; test_install runs the command itself."""

import re
import runpy
import subprocess
import sys
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import rl_zoo3.cli
import torch as th
import yaml
from matplotlib import pyplot as plt

from benchmarks.harness.agents import create_model, read_zoo_settings
from sb3_ppo_plus import CnnPolicy, PPOPlus
from sb3_ppo_plus.presets import PAPER_GAMMA_099, PAPER_GAMMA_0995
from sb3_ppo_plus.zoo import get_default_config_path
from tests.envs import MaskedEnv
from tests.helpers import REPOSITORY_ROOT, flatten_state_dict, get_step_counts, read_code_blocks

TRAIN_COMMAND = "train --algo ppo_plus --device cpu --seed 0"

SHORT_RUN_OPTIONS = "--eval-freq -1 -params n_steps:32 n_epochs:1"
ENTRIES = yaml.safe_load(get_default_config_path().read_text())
ENV_IDS = [name for name in ENTRIES if name not in ("default", "atari")]
PPO_YML = files("rl_zoo3") / "hyperparams" / "ppo.yml"


@pytest.fixture
def run_zoo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # The Zoo edits a configuration module as it reads it.
    for name in ("paper_gamma_099", "paper_gamma_0995"):
        sys.modules.pop(f"sb3_ppo_plus.zoo.{name}", None)

    def run_script(command):
        monkeypatch.setattr(sys, "argv", ["rl_zoo3", *command.split()])
        if command.startswith("record_video"):
            del sys.argv[1]
            runpy.run_module("rl_zoo3.record_video", run_name="__main__")
        else:
            rl_zoo3.cli.main()
        return capsys.readouterr().out

    return run_script


def load_saved_model(env_id):
    return PPOPlus.load(max(Path("logs").glob(f"ppo_plus/*/{env_id}.zip")))


@pytest.mark.parametrize("env_id", [*ENV_IDS, "Reacher-v5"])
def test_every_entry_trains_with_its_settings(run_zoo, env_id):
    if env_id.startswith("LunarLander"):
        pytest.importorskip("Box2D")
    assert str(get_default_config_path()) in run_zoo(f"{TRAIN_COMMAND} --env {env_id} -n 32 {SHORT_RUN_OPTIONS}")
    model, entry = load_saved_model(env_id), ENTRIES.get(env_id, ENTRIES["default"])
    assert (model.num_timesteps, model.gamma, model.use_sde) == (32, entry.get("gamma", 0.99), entry.get("use_sde", False))
    expected = ({1}, {4 if entry["policy"] == "MlpLstmPolicy" else 8})
    assert (get_step_counts(model.policy.optimizer), get_step_counts(model.policy.critic_optimizer)) == expected
    assert flatten_state_dict(model).isfinite().all()


def test_zoo_trains_the_same_model_as_the_constructor(run_zoo):
    run_zoo(f"{TRAIN_COMMAND} --env Pendulum-v1 -n 64 {SHORT_RUN_OPTIONS}")
    expected = PPOPlus("MlpPolicy", "Pendulum-v1", n_steps=32, n_epochs=1, seed=0, device="cpu").learn(64)
    assert th.equal(flatten_state_dict(load_saved_model("Pendulum-v1")), flatten_state_dict(expected))


def test_atari_entry(run_zoo):
    pytest.importorskip("ale_py")
    run_zoo(f"{TRAIN_COMMAND} --env PongNoFrameskip-v4 -n 32 --eval-freq -1 -params n_steps:4 n_epochs:1 critic_batch_size:8")
    model = load_saved_model("PongNoFrameskip-v4")
    assert model.observation_space.shape == (4, 84, 84)
    assert (type(model.policy), model.n_envs, model.critic_learning_rate) == (CnnPolicy, 8, 2.5e-4)
    assert (model.lr_schedule(0.5), get_step_counts(model.policy.critic_optimizer)) == (1.25e-4, {2})


@pytest.mark.parametrize(("name", "preset"), [("paper_gamma_099", PAPER_GAMMA_099), ("paper_gamma_0995", PAPER_GAMMA_0995)])
def test_presets_are_selectable(run_zoo, name, preset):
    run_zoo(f"{TRAIN_COMMAND} --env Hopper-v5 -conf sb3_ppo_plus.zoo.{name} -n 32 {SHORT_RUN_OPTIONS}")
    model = load_saved_model("Hopper-v5")
    assert (model.gamma, model.temperature, model.policy_kwargs) == (
        preset["gamma"],
        preset["temperature"],
        preset["policy_kwargs"],
    )
    output = run_zoo("enjoy --algo ppo_plus --env Hopper-v5 -f logs --no-render -n 1000")
    assert float(re.search(r"Mean reward: (\S+)", output)[1]) > 0


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_train_evaluate_and_enjoy_on_a_masked_env(run_zoo, monkeypatch, policy):
    # The env asserts that each action is legal.
    spec = gym.envs.registration.EnvSpec("Masked-v0", lambda render_mode=None: MaskedEnv(gym.spaces.Discrete(5)))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    output = run_zoo(
        f"{TRAIN_COMMAND} --env Masked-v0 -n 64 --eval-freq 32 -params n_steps:32 normalize:True policy:'{policy}'"
    )
    assert "Eval num_timesteps=64" in output
    assert "Mean reward" in run_zoo("enjoy --algo ppo_plus --env Masked-v0 -f logs --no-render -n 100")


def read_documented_commands():
    lines = "".join(read_code_blocks(REPOSITORY_ROOT / "docs" / "zoo.md", "sh")).splitlines()
    return [line.removeprefix("rl_zoo3 ").removeprefix("python -m rl_zoo3.") for line in lines]


def test_commands_in_the_docs(run_zoo):
    # Later options override earlier ones.
    train_options = "-n 200 --n-trials 2 --no-optim-plots --eval-freq 100 --eval-episodes 1"
    train_options += " -params n_steps:32 critic_update_ratio:0.01"
    extra_options = {"train": train_options, "plot_train": "-w 2", "all_plots": "--no-million"}
    outputs, curves = defaultdict(str), {}
    for command in read_documented_commands():
        if (script := command.split()[0]) == "record_video":
            continue
        outputs[script] += run_zoo(f"{command} {extra_options.get(script, '')}")
        curves[script] = [curve for number in plt.get_fignums() for curve in plt.figure(number).gca().lines]
        plt.close("all")

    for message in ("Loading replay buffer", "Best trial", "Loading from Optuna study"):
        assert message in outputs["train"]
    # CartPole's reward is 1 at each step.
    episodes = re.findall(r"Episode Reward: (\S+)\nEpisode Length (\d+)", outputs["enjoy"])
    assert episodes and all(float(reward) == int(length) for reward, length in episodes)
    assert "PPO_PLUS" in outputs["all_plots"]
    assert (len(curves["plot_train"]), len(curves["all_plots"])) == (2, 1)
    assert all(
        len(curve.get_ydata()) > 1 and min(curve.get_ydata()) >= 8 for curve in curves["plot_train"] + curves["all_plots"]
    )


def test_video_command_in_the_docs(run_zoo, tmp_path):
    moviepy = pytest.importorskip("moviepy")
    run_zoo(f"{TRAIN_COMMAND} --env CartPole-v1 -n 32 {SHORT_RUN_OPTIONS}")
    (command,) = (command for command in read_documented_commands() if command.startswith("record_video"))
    run_zoo(command)
    (video_path,) = tmp_path.rglob("*.mp4")
    with moviepy.VideoFileClip(video_path) as video:
        assert video.n_frames == pytest.approx(200, abs=2)
        assert not np.array_equal(video.get_frame(0), video.get_frame(5 / video.fps))


def test_resuming_under_zoo_wrappers_on_more_envs(run_zoo):
    train = f"{TRAIN_COMMAND} --env CartPole-v1 -n 256 --save-replay-buffer --eval-freq 128"
    train += " -params n_steps:32 normalize:True frame_stack:2"
    run_zoo(train)
    assert "Loading replay buffer" in run_zoo(f"{train} n_envs:2 -i logs/ppo_plus/CartPole-v1_1/CartPole-v1.zip")
    model = load_saved_model("CartPole-v1")
    model.load_replay_buffer("logs/ppo_plus/CartPole-v1_2/replay_buffer.pkl")
    assert model.replay_buffer.size() == 512


def test_two_workers_share_a_study_and_a_trial_can_be_trained(run_zoo):
    study = "--env CartPole-v1 -n 200 --storage study.log --study-name shared"
    search = f"{study} -optimize --n-trials 2 --n-evaluations 1 --no-optim-plots -params critic_update_ratio:0.01"
    command = [sys.executable, "-m", "rl_zoo3.train", "--algo", "ppo_plus", *search.split()]
    workers = [subprocess.Popen(command) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    trials = optuna.load_study(study_name="shared", storage=storage).trials
    assert [trial.state for trial in trials] == [optuna.trial.TrialState.COMPLETE] * 4

    run_zoo(f"{TRAIN_COMMAND} {study} --trial-id 3 -params critic_update_ratio:0.01")
    model = load_saved_model("CartPole-v1")
    assert (model.n_steps, model.gamma) == (trials[3].params["n_steps"], 1 - trials[3].params["one_minus_gamma"])


@pytest.mark.filterwarnings("ignore:.*no effect in PPOPlus", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("env_id", "steps", "min_return"), [("CartPole-v1", 30_000, 150), ("Pendulum-v1", 40_000, -700), ("Hopper-v4", 8000, 150)]
)
def test_ppo_entries_of_the_zoo_learn_unchanged(run_zoo, env_id, steps, min_return):
    run_zoo(f"{TRAIN_COMMAND} --env {env_id} -conf {PPO_YML} -n {steps} --eval-freq {steps}")
    assert np.load(f"logs/ppo_plus/{env_id}_1/evaluations.npz")["results"][-1].mean() > min_return


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("algorithm", "env_id"), [("ppo", "Hopper-v4"), ("ppo", "Ant-v4"), ("trpo", "Hopper-v4")])
def test_benchmarks_train_the_baselines_as_the_zoo_does(run_zoo, algorithm, env_id):
    run_zoo(f"train --algo {algorithm} --env {env_id} --device cpu --seed 3 -n 1024 --eval-freq -1")
    expected = rl_zoo3.ALGOS[algorithm].load(f"logs/{algorithm}/{env_id}_1/{env_id}.zip", device="cpu")
    actual = create_model(algorithm, env_id, 3, read_zoo_settings(algorithm, env_id)).learn(1024)
    assert th.equal(flatten_state_dict(actual), flatten_state_dict(expected))
