import pytest
import torch as th
from torch.testing import assert_close

from tests.envs import RandomEnv
from tests.helpers import create_test_model


def test_log_std_init():
    policy = create_test_model(RandomEnv(), policy_kwargs={"log_std_init": -2, "ortho_init": False}).policy
    assert_close(policy.get_distribution(th.rand(4, 3)).distribution.stddev.log(), th.full((4, 2), -2.0), atol=0.05, rtol=0)


@pytest.mark.parametrize(("full_std", "use_expln"), [(True, False), (False, True)])
def test_gsde_noise_persists_until_reset_and_has_the_marginal_std(full_std, use_expln):
    policy = (
        create_test_model(RandomEnv(), use_sde=True, policy_kwargs={"full_std": full_std, "use_expln": use_expln})
        .learn(32)
        .policy
    )
    observations = th.rand(1, 3).expand(4000, 3)
    policy.reset_noise(4000)
    distribution = policy.get_distribution(observations)
    samples = distribution.sample_raw_actions()
    assert th.equal(samples, policy.get_distribution(observations).sample_raw_actions())
    assert_close(samples.std(0), distribution.distribution.stddev[0], atol=0, rtol=0.05)
    policy.reset_noise(4000)
    assert not th.equal(samples, policy.get_distribution(observations).sample_raw_actions())
