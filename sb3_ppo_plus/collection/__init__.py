"""Steps the environments and fills the rollout buffer and the replay buffer."""
