import inspect

import pytest
import torch as th

from sb3_ppo_plus import PPOPlus
from sb3_ppo_plus.config.requested import INERT_SETTINGS, VALIDATORS
from tests.envs import RandomEnv
from tests.helpers import create_test_model, flatten_state_dict


def test_one_warning_names_the_arguments_that_have_no_effect():
    with pytest.warns(UserWarning, match="^vf_coef, clip_range_vf: no effect") as caught:
        changed = create_test_model(RandomEnv(), vf_coef=0.1, clip_range_vf=0.1).learn(16)
    assert len(caught) == 1
    assert th.equal(flatten_state_dict(changed), flatten_state_dict(create_test_model(RandomEnv()).learn(16)))


@pytest.mark.parametrize("name", INERT_SETTINGS)
def test_inert_setting_warns_when_assigned_or_given_to_load(name, tmp_path):
    model = create_test_model(RandomEnv())
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match=f"^{name}: no effect"):
        setattr(model, name, 0.1)
    with pytest.warns(UserWarning, match=f"^{name}: no effect"):
        PPOPlus.load(tmp_path / "model", **{name: 0.1})


def test_every_keyword_only_argument_has_a_validator():
    parameters = inspect.signature(PPOPlus).parameters.values()
    assert {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY} <= set(VALIDATORS)
