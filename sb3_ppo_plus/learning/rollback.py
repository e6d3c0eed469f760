"""Makes an update atomic: one that diverges or is interrupted leaves the policy and its optimizers as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th

from sb3_ppo_plus.buffers.batches import map_tensors, select_batch_rows
from sb3_ppo_plus.observations import Inputs
from sb3_ppo_plus.policies import PPOPlusPolicy

PROBE_STATE_COUNT = 8


class PolicySnapshot:
    """A copy of the values of a policy's parameters and buffers."""

    @th.no_grad()
    def __init__(self, policy: PPOPlusPolicy):
        self.policy, self.stage = policy, policy.stage
        self.tensors = [*policy.parameters(), *policy.buffers()]
        self.copies = list(map(th.clone, self.tensors))

    def restore(self) -> None:
        for tensor, copy in zip(self.tensors, self.copies, strict=True):
            tensor.data.copy_(copy)
        self.policy.set_stage(self.stage)

    @contextmanager
    def restore_temporarily(self) -> Iterator[None]:
        current = PolicySnapshot(self.policy)
        try:
            self.restore()
            yield
        finally:
            current.restore()


@contextmanager
def rollback_on_failure(snapshot: PolicySnapshot, observations: Inputs, timestep: int) -> Iterator[None]:
    """Check the update made in the block. Finite weights can still overflow, so they are also run on ``observations``."""
    policy = snapshot.policy
    optimizer_states = [
        (optimizer, {parameter: map_tensors(th.clone, state) for parameter, state in optimizer.state.items()})
        for optimizer in (policy.optimizer, policy.critic_optimizer)
    ]
    try:
        yield
        with th.no_grad():
            _, values, log_probs = policy(select_batch_rows(observations, slice(PROBE_STATE_COUNT)), deterministic=True)
            if not th.stack([tensor.sum() for tensor in (values, log_probs, *policy.parameters())]).isfinite().all():
                raise ValueError(
                    f"The update at step {timestep} diverged to NaN or infinity. It was rolled back, so the model can be "
                    "saved. Try a lower learning_rate or critic_learning_rate."
                )
    except BaseException:
        snapshot.restore()
        for optimizer, state in optimizer_states:
            optimizer.state.clear()
            optimizer.state.update(state)
        policy.set_training_mode(False)
        raise
