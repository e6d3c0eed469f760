"""Training on a GPU. It runs from source, and needs only SB3, torch, pytest and hypothesis."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch.testing import assert_close

from sb3_ppo_plus import PPOPlus, export_onnx
from sb3_ppo_plus.acceleration.cuda_graph import WARMUP_CALL_COUNT, CudaGraphFunction
from sb3_ppo_plus.collection.collector import sample_actions
from sb3_ppo_plus.learning.actor import compute_actor_loss
from sb3_ppo_plus.learning.advantages import compute_advantages
from sb3_ppo_plus.learning.critic import compute_critic_loss
from sb3_ppo_plus.learning.critic_targets import evaluate_successors
from sb3_ppo_plus.learning.one_step_targets import compute_one_step_targets
from sb3_ppo_plus.presets import PAPER_GAMMA_099
from tests.envs import ContextualBanditEnv, MaskedEnv, RandomEnv, create_box
from tests.helpers import ACTION_SPACES, IMAGE_SPACE, FunctionCallback, create_test_model, flatten_state_dict

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")

CASES = {
    **{name: (lambda space=space: RandomEnv(action_space=space), {}) for name, space in ACTION_SPACES.items()},
    "gsde": (RandomEnv, {"use_sde": True, "ent_coef": 0.01, "target_kl": 0.1}),
    "paper": (RandomEnv, {**PAPER_GAMMA_099, "n_steps": 16}),
    "image": (lambda: RandomEnv(IMAGE_SPACE), {"policy": "CnnPolicy"}),
    "dict": (lambda: RandomEnv(spaces.Dict(x=create_box(), mode=spaces.Discrete(3))), {"policy": "MultiInputPolicy"}),
    "normalized": (lambda: VecNormalize(make_vec_env(RandomEnv, 2)), {}),
    "recurrent": (RandomEnv, {"policy": "MlpLstmPolicy"}),
    "separate_lstms": (RandomEnv, {"policy": "MlpLstmPolicy", "policy_kwargs": {"shared_lstm": False}}),
    "discrete_observations": (lambda: RandomEnv(spaces.MultiDiscrete([3, 2])), {}),
}

CAPTURED_CASES = {name: case for name, case in CASES.items() if name not in ("gsde", "recurrent", "separate_lstms")}
CAPTURED_CASES |= {
    "masked": (lambda: MaskedEnv(ACTION_SPACES["multi_discrete"]), {}),
    "sparse": (lambda: MaskedEnv(spaces.Discrete(5000), legal_columns=[1, 20, 4999]), {}),
}
ACCELERATED_FUNCTIONS = {sample_actions, evaluate_successors, compute_critic_loss, compute_advantages, compute_actor_loss}


def get_captured_functions(model):
    """Return the functions that have been captured in a CUDA graph."""
    calls = [(key[0], entry.call) for key, entry in model._accelerator.cache.items()]
    return {function for function, call in calls if isinstance(call, CudaGraphFunction) and call.is_captured}


@pytest.mark.parametrize(("create_env", "arguments"), CASES.values(), ids=CASES)
def test_model_trains_on_gpu_and_moves_between_devices(create_env, arguments, tmp_path):
    model = create_test_model(create_env(), device="cuda", **arguments).learn(
        32, FunctionCallback(lambda self: self.locals["values"].sum())
    )
    observations = model.env.reset()
    for device in ("cpu", "cuda"):
        expected = model.predict(observations, deterministic=True)[0]
        model.save(tmp_path / "model")
        model = PPOPlus.load(tmp_path / "model", create_env(), device=device)
        np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], expected, atol=1e-3)
        assert model.learn(32).policy.device.type == device


@pytest.mark.parametrize(("create_env", "arguments"), CAPTURED_CASES.values(), ids=CAPTURED_CASES)
def test_cuda_graphs_match_eager_training(create_env, arguments, monkeypatch):
    # Otherwise two eager runs of a convolution's backward pass differ too.
    monkeypatch.setattr(th.backends.cudnn, "deterministic", True)
    captured, eager = (
        create_test_model(create_env(), device="cuda", torch_compile=mode, **arguments).learn(96) for mode in ("auto", False)
    )
    swapped_functions = {evaluate_successors, compute_one_step_targets} if arguments.get("td_steps") == 1 else set()
    assert get_captured_functions(captured) == ACCELERATED_FUNCTIONS ^ swapped_functions
    assert not get_captured_functions(eager)
    assert_close(flatten_state_dict(captured), flatten_state_dict(eager), atol=1e-5, rtol=0)


def test_gsde_is_not_captured():
    assert not get_captured_functions(create_test_model(RandomEnv(), device="cuda", use_sde=True).learn(96))


def test_hooks_registered_after_capture_fire():
    model = create_test_model(RandomEnv(), device="cuda").learn(96)
    assert get_captured_functions(model) == ACCELERATED_FUNCTIONS
    batch_sizes, gradients = [], []
    model.policy.actor.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    model.policy.critics.layers[0].weight.register_hook(gradients.append)
    model.learn(96, reset_num_timesteps=False)
    assert (batch_sizes.count(1), len(gradients)) == (96, 12)


def test_settings_assigned_after_capture_take_effect():
    def train_model(mode):
        model = create_test_model(RandomEnv(), device="cuda", torch_compile=mode).learn(96)
        model.temperature, model.clip_range, model.learning_rate, model.gamma, model.kl_coef = 0.3, 0.1, 3e-4, 0.5, 1
        return model.learn(64, reset_num_timesteps=False)

    assert_close(flatten_state_dict(train_model("auto")), flatten_state_dict(train_model(False)), atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", ["box", "discrete", "paper", "image"])
def test_critic_steps_do_not_synchronize(case):
    def count_synchronizations(critic_update_ratio):
        create_env, arguments = CASES[case]
        settings = {**arguments, "critic_update_ratio": critic_update_ratio, "device": "cuda"}
        # A capture synchronizes, and four updates complete all the captures.
        model = create_test_model(create_env(), **settings).learn(64)
        with pytest.warns(UserWarning, match="synchronizing") as caught:
            th.cuda.set_sync_debug_mode("warn")
            model.train()
            th.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    assert count_synchronizations(2) == count_synchronizations(8) > 0


def test_capture_tolerates_garbage_collection_of_another_model():
    other_models = [create_test_model(RandomEnv(), device="cuda").learn(32)]

    def double_tensor(tensor):
        if th.cuda.is_current_stream_capturing():
            other_models.clear()
            gc.collect()
        return tensor + tensor

    function = CudaGraphFunction(double_tensor, (), th.device("cuda"))
    values = [float(value) for value in range(WARMUP_CALL_COUNT + 2)]
    results = [function(th.full((1,), value, device="cuda")) for value in values]
    assert function.is_captured and not other_models
    assert th.cat(results).tolist() == [2 * value for value in values]


def test_models_train_on_gpu_in_threads():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: create_test_model(RandomEnv(), device="cuda").learn(64), range(8)))
    assert all(model.num_timesteps == 64 and not get_captured_functions(model) for model in models)


@pytest.fixture(scope="module")
def trained_model():
    env = ContextualBanditEnv(create_box(-2, 2), [[-1], [1]])
    return PPOPlus("MlpPolicy", env, gamma=0.5, seed=0, device="cuda").learn(5000)


def test_model_learns_on_gpu(trained_model):
    np.testing.assert_allclose(trained_model.predict(np.eye(2), deterministic=True)[0], [[-1], [1]], atol=0.2)


def test_gpu_model_exports_to_onnx(trained_model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(trained_model, tmp_path / "actor.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "actor.onnx").run(None, {"observation": np.eye(2, dtype=np.float32)})
    np.testing.assert_allclose(actions, [[-1], [1]], atol=0.2)
