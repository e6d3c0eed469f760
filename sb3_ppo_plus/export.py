"""Export of the trained actor to ONNX."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.collection.vec_normalize import RawFrameStack, create_model_frame_stacks, resolve_vec_normalize
from sb3_ppo_plus.observations import PLAIN_KEY, PolicyInput, get_components
from sb3_ppo_plus.policies import PPOPlusPolicy
from sb3_ppo_plus.policy_base import get_uncompiled_policy
from sb3_ppo_plus.ppo_plus import PPOPlus
from sb3_ppo_plus.serialization.files import write_atomically


class FrozenNormalizer(nn.Module):
    """What the ``VecNormalize`` wrappers do to one component of the observation, with their current statistics."""

    def __init__(self, stack: RawFrameStack):
        super().__init__()
        self.has_padding = bool(stack.stackings)
        self.stages = [
            (th.tensor(moments.mean), th.tensor(np.sqrt(moments.var + normalizer.epsilon)), float(normalizer.clip_obs))
            for normalizer, moments in stack.get_stacked_statistics()
        ]

    def forward(self, values: th.Tensor) -> th.Tensor:
        normalized = values.float()
        for mean, std, clip in self.stages:
            normalized = ((normalized - mean.float()) / std.float()).clamp(-clip, clip)
        return th.where(values.float().isnan(), 0, normalized) if self.has_padding else normalized


class DeterministicActor(nn.Module):
    """
    ``predict(deterministic=True)`` in torch alone. Its inputs are each component of the observation, then the action masks and
    the recurrent states if the policy needs them. Its outputs are the actions, then any next states.
    """

    def __init__(self, policy: PPOPlusPolicy, stacks: dict[str, RawFrameStack]):
        super().__init__()
        self.policy = policy
        self.keys = list(get_components(policy.observation_space))
        self.normalizers = nn.ModuleList(
            FrozenNormalizer(stacks[key]) if key in stacks else nn.Identity() for key in self.keys
        )
        space = policy.action_space
        self.unscaler = BoxTransform(space) if policy.squash_output and isinstance(space, spaces.Box) else None

    def forward(self, *tensors: th.Tensor) -> tuple[th.Tensor, ...]:
        policy, context = self.policy, list(tensors[len(self.keys) :])
        components = [normalize(component) for normalize, component in zip(self.normalizers, tensors, strict=False)]
        is_dict = isinstance(policy.observation_space, spaces.Dict)
        inputs = PolicyInput(
            dict(zip(self.keys, components, strict=True)) if is_dict else components[0],
            action_masks=context[0] if policy.requires_masks else None,
            states=context[-1] if policy.state_dim else None,
        )
        raw_actions, next_states = policy.act(inputs, lambda distribution: distribution.get_raw_mode())
        actions = policy.action_transform.to_actions(raw_actions)
        if self.unscaler is not None:
            actions = self.unscaler.unscale_actions(actions.flatten(1))
        return (actions,) if next_states is None else (actions, next_states)


def export_onnx(model: PPOPlus, path: str | Path, vec_normalize: VecNormalize | str | Path | bool = True) -> None:
    """
    Write the deterministic actor, with its normalization and action scaling. It needs the ``onnx`` extra.

    The graph takes a batch of any size: one input named ``observation``, or one for each key of a Dict. Float inputs are
    float32. Its output is named ``action``. A policy trained with masks also takes ``action_mask``. A recurrent one takes
    ``state``, which is zero at the start of an episode, and outputs ``next_state``. Underscores are appended to any of these
    names that is also a key.

    :param vec_normalize: The ``VecNormalize``, or its file, whose statistics the graph applies to raw observations. True
        takes that of the model's env, if it has one. With False the graph takes observations that are already normalized.
    """
    policy = deepcopy(get_uncompiled_policy(model.policy)).cpu()
    components = get_components(policy.observation_space)
    examples = [th.as_tensor(space.sample()).expand(2, *space.shape).clone() for space in components.values()]
    keys = ["observation" if key == PLAIN_KEY else key for key in components]
    context = {"action_mask": th.ones(2, policy.action_transform.encoding_dim, dtype=th.bool)} if policy.requires_masks else {}
    context |= {"state": th.zeros(2, policy.state_dim)} if policy.state_dim else {}
    examples += context.values()
    names = keys.copy()
    for name in [*context, "action", *(["next_state"] if policy.state_dim else [])]:
        while name in keys:
            name += "_"
        names.append(name)
    program = th.onnx.export(
        DeterministicActor(policy, create_model_frame_stacks(model, resolve_vec_normalize(model, vec_normalize))).eval(),
        tuple(example.float() if example.is_floating_point() else example for example in examples),
        dynamic_shapes=(tuple({0: th.export.Dim.DYNAMIC} for _ in examples),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    # A key may equal the name of any value in the graph, so the others get a prefix that no key has.
    prefix = "_" * (1 + max(map(len, names)))
    for value in [*graph.initializers.values(), *(output for node in graph.all_nodes() for output in node.outputs)]:
        value.name = f"{prefix}{value.name}"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name
    with write_atomically(path) as file:
        file.write(program.model_proto.SerializeToString())
