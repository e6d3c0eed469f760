import numpy as np
import torch as th

from tests.envs import BanditEnv, create_box
from tests.helpers import create_test_model


def test_quadratic_terms_match_the_formula():
    policy = create_test_model(BanditEnv(create_box(-2, 2, (2,))), normalize_rewards=False).policy
    policy.critics.layers[-1].weight.data.zero_()
    policy.critics.layers[-1].bias.data[:] = th.tensor([1.0, 10, 20, 40, 80])
    # Over [-1, 1] the action is (0.5, -0.25).
    expected = 1 + 0.1 * (10 * 0.5 - 20 * 0.25 + 40 * 0.25 + 80 * 0.0625)
    np.testing.assert_allclose(policy.predict_q_values(th.zeros(1, 1), th.tensor([[1, -0.5]])).detach(), expected, rtol=1e-5)
