"""The replay buffer, and the named batches that data travels in."""
