import pytest
import torch as th
from torch.testing import assert_close

from sb3_ppo_plus.buffers.batches import RolloutBatch, evaluate_in_chunks, select_batch_rows
from sb3_ppo_plus.learning.critic_targets import StateActionBatch


def test_select_batch_rows_indexes_nested_tensors_and_keeps_other_values():
    batch = RolloutBatch({"x": th.arange(4)}, th.arange(8).reshape(4, 2), th.tensor(0.5), None)
    actual = select_batch_rows(batch, th.tensor([3, 0]))
    assert_close(actual, RolloutBatch({"x": th.tensor([3, 0])}, th.tensor([[6, 7], [0, 1]]), th.tensor(0.5), None))


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 100])
def test_chunked_evaluation_matches_one_call(chunk_size):
    batch = StateActionBatch(th.arange(7), th.arange(14).reshape(7, 2))
    assert_close(evaluate_in_chunks(lambda rows: select_batch_rows(batch, rows), 7, chunk_size), batch)
