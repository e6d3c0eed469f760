"""Translates what earlier format versions saved to the current one. No function here modifies its arguments."""

import base64
import io
import json
import pickle
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.save_util import data_to_json, json_to_data
from torch import nn

from sb3_ppo_plus.actions.transforms import DiscreteTransform
from sb3_ppo_plus.networks.normalization import Standardizer
from sb3_ppo_plus.networks.value_scaler import ValueScaler
from sb3_ppo_plus.serialization.files import FORMAT_VERSION, check_format_version

# They are off, so that a model keeps its networks, and one made from a preset is still the paper's algorithm.
SETTINGS_ADDED_IN_FORMAT_2 = {
    "quadratic_critics": False,
    "target_update_interval": 1,
    "prefer_recent": False,
    "actor_averaging": 0.0,
}
ATTRIBUTES_REMOVED_IN_FORMAT_3 = ("_falling_rates", "_chosen_n_steps", "lr_schedule")
CLASSES_REMOVED_IN_FORMAT_3 = {
    ("sb3_ppo_plus.defaults", "FallingRates"),
    ("sb3_ppo_plus.replay_buffer", "LinkedReplayBuffer"),
}
BUFFERS_ADDED_IN_FORMAT_4 = ("uses_masks", "value_scaler.entropy_fraction")
REPLAY_FIELDS_RENAMED_IN_FORMAT_3 = {"draws": "raw_actions", "acted": "has_transition"}


class _Unpickler(pickle.Unpickler):
    """Restores an instance of a removed class as a namespace of its attributes."""

    def find_class(self, module: str, name: str) -> Any:
        return SimpleNamespace if (module, name) in CLASSES_REMOVED_IN_FORMAT_3 else super().find_class(module, name)


def _unpickle_attribute(json_value: dict[str, str]) -> Any:
    return _Unpickler(io.BytesIO(base64.b64decode(json_value[":serialized:"]))).load()


def migrate_model_data(data: dict[str, Any]) -> dict[str, Any]:
    """:param data: The attributes of a model of an earlier format version, as JSON values."""
    data = _migrate_model_data_to_format_3(data) if data["format_version"] < 3 else data
    changes: dict[str, Any] = {"format_version": FORMAT_VERSION, "_initial_actor_rate": 1e-3}
    space = _unpickle_attribute(data["action_space"])
    if not isinstance(space, spaces.Box):
        # The automatic values for discrete actions changed in format version 4. A model keeps the ones that it trained with.
        changes["quadratic_critics"] = False
        if data.get("target_entropy") == "auto":
            changes["target_entropy"] = 0.3 * DiscreteTransform(space).max_entropy.item()
        if data.get("min_critic_target") is None:
            changes["min_critic_target"] = 0.5 * min(100 * (1 - read_value_settings(data)["gamma"]), 1)
    return data | changes


def _migrate_model_data_to_format_3(data: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {"torch_compile": "auto"}
    if data["format_version"] < 2:
        changes |= SETTINGS_ADDED_IN_FORMAT_2
    if "_falling_rates" in data:
        changes["_learned_step_count"] = _unpickle_attribute(data["_falling_rates"]).steps_learned
    if data.get("n_steps") == data.get("_chosen_n_steps"):
        changes["n_steps"] = None
    if "replay_buffer" in data:
        changes["replay_buffer"] = {**vars(_unpickle_attribute(data["replay_buffer"])), "format_version": 2}
    kept = {name: value for name, value in data.items() if name not in ATTRIBUTES_REMOVED_IN_FORMAT_3}
    return kept | json.loads(data_to_json(changes))


def read_value_settings(data: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``migrate_policy_state`` from a model's attributes, as JSON values."""
    defaults = {"temperature": "auto", "gamma": 0.99, "normalize_rewards": True}
    return json_to_data(json.dumps({name: data.get(name, default) for name, default in defaults.items()}))


def migrate_policy_state(
    state: Mapping[str, th.Tensor], temperature: float | str, gamma: float, normalize_rewards: bool
) -> dict[str, th.Tensor]:
    """Migrate a policy's ``state_dict``. Before format version 3 it did not hold the other arguments."""
    migrated = {key.replace("action_head.", "actor_head."): tensor for key, tensor in state.items()}

    def insert_module(prefix: str, module: nn.Module) -> None:
        migrated.update(module.state_dict(prefix=prefix))

    if "value_scaler.log_multiple" in state or "units.log_multiple" in state:
        migrated = dict.fromkeys(BUFFERS_ADDED_IN_FORMAT_4, th.zeros(())) | migrated
    if "units.log_multiple" not in state:
        return migrated
    scaler = ValueScaler(temperature, gamma, normalize_rewards)
    scaler.log_multiple.copy_(migrated.pop("units.log_multiple"))
    mean, std, count = (migrated.pop(f"units.rewards.{name}") for name in ("mean", "std", "count"))
    scaler.reward_statistics.count.copy_(count)
    for buffer in (scaler.reward_statistics.rms, scaler.reward_statistics.remainder_rms):
        buffer.copy_(th.hypot(mean, std))
    insert_module("value_scaler.", scaler)

    for prefix in [key.removesuffix("count") for key in state if key.startswith("observation_n") and key.endswith(".count")]:
        statistics = {name: migrated.pop(prefix + name).cpu() for name in ("mean", "std", "scale", "count")}
        standardizer = Standardizer(tuple(statistics["mean"].shape))
        if statistics["count"]:
            standardizer.statistics.load_state_dict(statistics, strict=False)
            standardizer.set_statistics(statistics["mean"], statistics["scale"])
        insert_module(prefix, standardizer)
    return migrated | {"uses_reflection": th.ones(()), "training_stage": th.tensor(2.0 if count else 0.0)}


def has_separate_extractors(state_dict: Mapping[str, th.Tensor]) -> bool:
    critic_tensors = {key: tensor for key, tensor in state_dict.items() if key.startswith("vf_features_extractor.")}
    return any(not th.equal(tensor, state_dict.get(f"pi{key[2:]}", tensor)) for key, tensor in critic_tensors.items())


def migrate_optimizer_state(optimizer: th.optim.Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
    """A hook for ``register_load_state_dict_pre_hook``."""
    states = {
        index: {"online_offset" if name == "lead" else name: value for name, value in state.items()}
        for index, state in state_dict["state"].items()
    }
    return {**state_dict, "state": states}


def migrate_replay_state(state: Any) -> dict[str, Any]:
    if not isinstance(state, dict) or "format_version" not in state:
        raise ValueError(f"This file holds a {type(state).__name__}, not a replay buffer that PPOPlus saved.")
    check_format_version(state["format_version"])
    if state["format_version"] < 3:
        state = {REPLAY_FIELDS_RENAMED_IN_FORMAT_3.get(name, name): value for name, value in state.items()}
        state["uses_reflection"] = True
    if state["format_version"] < 4:
        shape = (len(state["has_transition"]), 0)
        state = state | {
            "mask_width": 0,
            "packed_masks": np.zeros(shape, np.uint8),
            "recurrent_states": np.zeros(shape, np.float32),
        }
    return state | {"format_version": FORMAT_VERSION}
