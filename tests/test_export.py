import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch.testing import assert_close

from sb3_ppo_plus import PPOPlus, export_onnx
from sb3_ppo_plus.observations import FRAME_PADDING
from tests.envs import MaskedEnv, RandomEnv, create_box
from tests.helpers import ACTION_SPACES, IMAGE_SPACE, create_test_model

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)

SHIFTED_SPACE = create_box(1000, 5000, (3,))


def train_and_randomize(model):
    """Enlarge the last layer's weights, so that the actions differ clearly between observations."""
    model.learn(16).policy.actor_head.linear.weight.data.normal_(0, 0.1)
    return model


def run_onnx(path, inputs):
    (actions,) = onnxruntime.InferenceSession(path).run(None, inputs if isinstance(inputs, dict) else {"observation": inputs})
    return actions


@pytest.mark.parametrize(
    ("space", "arguments"),
    [
        *((space, {}) for space in ACTION_SPACES.values()),
        (create_box(0, 4), {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    ],
    ids=[*ACTION_SPACES, "gsde"],
)
def test_onnx_matches_predict(space, arguments, tmp_path):
    model = train_and_randomize(create_test_model(RandomEnv(SHIFTED_SPACE, space), **arguments))
    export_onnx(model, tmp_path / "actor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "actor.onnx")
    for batch_size in (1, 20):
        observations = np.stack([SHIFTED_SPACE.sample() for _ in range(batch_size)])
        (actions,) = session.run(["action"], {"observation": observations})
        np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-4)


def test_onnx_takes_a_dict_by_key(tmp_path):
    model = train_and_randomize(
        create_test_model(
            RandomEnv(spaces.Dict(image=IMAGE_SPACE, mode=spaces.Discrete(3), x=SHIFTED_SPACE)), "MultiInputPolicy"
        )
    )
    export_onnx(model, tmp_path / "actor.onnx")
    observations = model.env.reset()
    (actions,) = onnxruntime.InferenceSession(tmp_path / "actor.onnx").run(None, observations)
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "output_name"),
    [
        (["action", "action_", "observation"], "action__"),
        (["arm/joint:0", "two words", "class", "0", "größe"], "action"),
        (["linear", "relu", "val_0", "components_1"], "action"),
    ],
    ids=["output_name", "not_identifiers", "graph_value_names"],
)
def test_onnx_takes_any_dict_key(keys, output_name, tmp_path):
    space = spaces.Dict({key: create_box(index, 2 * index + 1) for index, key in enumerate(keys)})
    model = train_and_randomize(create_test_model(RandomEnv(space), "MultiInputPolicy"))
    export_onnx(model, tmp_path / "actor.onnx")
    observations = model.env.reset()
    (actions,) = onnxruntime.InferenceSession(tmp_path / "actor.onnx").run([output_name], dict(observations))
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-4)


@pytest.mark.parametrize("source", ["env", "wrapper", "file", "disabled"])
def test_onnx_applies_the_statistics_and_clipping_of_vec_normalize(source, tmp_path):
    env = VecNormalize(make_vec_env(lambda: RandomEnv(SHIFTED_SPACE)), clip_obs=1.0)
    model = train_and_randomize(create_test_model(env))
    env.save(tmp_path / "statistics.pkl")
    model.save(tmp_path / "model")
    argument = {"env": True, "wrapper": env, "file": tmp_path / "statistics.pkl", "disabled": False}[source]
    export_onnx(model if source == "env" else PPOPlus.load(tmp_path / "model"), tmp_path / "actor.onnx", argument)
    raw = np.linspace(0, 6000, 30, dtype=np.float32).reshape(10, 3)
    normalized = env.normalize_obs(raw)
    actions = run_onnx(tmp_path / "actor.onnx", normalized if source == "disabled" else raw)
    np.testing.assert_allclose(actions, model.predict(normalized, deterministic=True)[0], atol=1e-4)


def test_onnx_normalizes_only_the_keys_that_vec_normalize_does(tmp_path):
    space = spaces.Dict(action=SHIFTED_SPACE, mode=spaces.Discrete(3), x=create_box(10, 20))
    env = VecNormalize(make_vec_env(lambda: RandomEnv(space)), norm_obs_keys=["action"])
    model = train_and_randomize(create_test_model(env, "MultiInputPolicy"))
    env.training = False
    export_onnx(model, tmp_path / "actor.onnx")
    expected = model.predict(env.reset(), deterministic=True)[0]
    np.testing.assert_allclose(run_onnx(tmp_path / "actor.onnx", dict(env.get_original_obs())), expected, atol=1e-4)


@pytest.mark.parametrize("stacks_outside", [False, True])
def test_onnx_takes_raw_frame_stacks(stacks_outside, tmp_path):
    env = make_vec_env(lambda: RandomEnv(SHIFTED_SPACE))
    env = VecFrameStack(VecNormalize(env), 3) if stacks_outside else VecNormalize(VecFrameStack(env, 3))
    model = train_and_randomize(create_test_model(env))
    normalizer = model.get_vec_normalize_env()
    normalizer.training = False
    export_onnx(model, tmp_path / "actor.onnx")
    observations, frames = env.reset(), [np.full((1, 3), FRAME_PADDING if stacks_outside else 0, np.float32)] * 2
    for _ in range(4):
        frames.append(normalizer.get_original_obs()[:, -3:])
        expected = model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(run_onnx(tmp_path / "actor.onnx", np.hstack(frames[-3:])), expected, atol=1e-4)
        observations = env.step(expected)[0]


def test_export_without_the_statistics_of_training_is_rejected(tmp_path):
    env = VecFrameStack(VecNormalize(make_vec_env(RandomEnv)), 2)
    create_test_model(env).learn(16).save(tmp_path / "model")
    model = PPOPlus.load(tmp_path / "model")
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        export_onnx(model, tmp_path / "actor.onnx")
    with pytest.raises(ValueError, match=r"statistics have shape \(3,\)"):
        export_onnx(model, tmp_path / "actor.onnx", env.venv)
    assert not (tmp_path / "actor.onnx").exists()


class OnnxablePolicy(th.nn.Module):
    """The wrapper of SB3's export guide."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    "env",
    [
        *(RandomEnv(SHIFTED_SPACE, ACTION_SPACES[kind]) for kind in ("box", "discrete", "multi_discrete")),
        RandomEnv(create_box(shape=(64,)), spaces.MultiDiscrete([2, 2, 100, 2, 2])),
    ],
    ids=["box", "discrete", "multi_discrete", "wide_and_grouped"],
)
def test_export_recipe_of_sb3(env, dynamo, tmp_path):
    wrapper = OnnxablePolicy(train_and_randomize(create_test_model(env)).policy).eval()
    example, observation = th.randn(1, *env.observation_space.shape), th.tensor(env.observation_space.sample())[None]
    th.onnx.export(
        wrapper, (example,), tmp_path / "policy.onnx", opset_version=17 + dynamo, input_names=["input"], dynamo=dynamo
    )
    outputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"input": observation.numpy()})
    assert_close([th.tensor(output) for output in outputs], list(wrapper(observation)), atol=1e-3, rtol=1e-4)
    exported = th.export.export(wrapper, (example,)).module()
    assert_close(exported(observation), wrapper(observation), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("env", "policy", "policy_kwargs"),
    [
        (MaskedEnv(ACTION_SPACES["multi_discrete"]), "MlpPolicy", {}),
        (MaskedEnv(ACTION_SPACES["discrete"]), "MlpLstmPolicy", {}),
        (RandomEnv(), "MlpLstmPolicy", {"shared_lstm": False, "n_lstm_layers": 2}),
    ],
    ids=["masks", "masks_and_state", "state"],
)
def test_onnx_takes_masks_and_states(env, policy, policy_kwargs, tmp_path):
    model = train_and_randomize(create_test_model(env, policy, policy_kwargs=policy_kwargs))
    export_onnx(model, tmp_path / "actor.onnx")
    session, state_dim = onnxruntime.InferenceSession(tmp_path / "actor.onnx"), model.policy.state_dim
    for batch_size in (1, 5):
        state, inputs = None, {"state": np.zeros((batch_size, state_dim), np.float32)} if state_dim else {}
        for _ in range(4):
            inputs["observation"] = np.stack([env.reset()[0] for _ in range(batch_size)])
            if model.policy.requires_masks:
                inputs["action_mask"] = inputs["observation"] > 0.5
            expected, state = model.predict(inputs["observation"], state, None, True, inputs.get("action_mask"))
            np.testing.assert_allclose(session.run(["action"], inputs)[0], expected, atol=1e-4)
            if state_dim:
                (inputs["state"],) = session.run(["next_state"], inputs)
