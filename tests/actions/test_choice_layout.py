import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ppo_plus.actions.choice_layout import ChoiceLayout
from sb3_ppo_plus.actions.distributions import MultiCategorical
from sb3_ppo_plus.actions.transforms import DiscreteTransform

CLASS_COUNTS = st.lists(st.sampled_from([1, 2, 3, 40, 300]), min_size=1, max_size=12)


def test_one_large_choice_does_not_pad_the_small_ones():
    assert ChoiceLayout([2] * 25 + [1000] + [2] * 25).shapes == [(2, 1000), (49, 2)]


@given(CLASS_COUNTS)
def test_padding_is_linear_in_the_class_count(counts):
    shapes = ChoiceLayout(counts).shapes
    assert sum(rows * width for rows, width in shapes) <= 2 * sum(counts) + 64 * len(shapes)


@given(CLASS_COUNTS, st.integers(0, 1000), st.booleans())
def test_grouped_choices_match_separate_categoricals(counts, seed, is_masked):
    th.manual_seed(seed)
    logits = th.randn(3, sum(counts))
    masks = th.cat([(th.rand(3, count) < 0.5) | (th.arange(count) == seed % count) for count in counts], 1) | (not is_masked)
    distribution = MultiCategorical(DiscreteTransform(spaces.MultiDiscrete(counts)), logits, ChoiceLayout(counts))
    distribution.apply_masking(masks if is_masked else None)
    expected = [th.distributions.Categorical(logits=part) for part in logits.masked_fill(~masks, -th.inf).split(counts, 1)]

    actions = distribution.sample()
    assert_close(distribution.log_prob(actions), sum(map(th.distributions.Categorical.log_prob, expected, actions.T)))
    assert_close(distribution.entropy(), sum(choice.entropy() for choice in expected))
    assert_close(distribution.mode(), th.stack([choice.mode for choice in expected], 1))
    assert_close([choice.probs for choice in distribution.distribution], [choice.probs for choice in expected])
    # Zero noise selects each choice's median, unless the cumulative probability is within rounding of a half.
    medians = distribution.transform_noise(th.zeros(1, 1, len(counts)))[:, 0].long()
    for median, choice in zip(medians.T, expected, strict=True):
        upper, mass = (values.gather(1, median[:, None]) for values in (choice.probs.cumsum(1), choice.probs))
        assert ((upper - mass < 0.5001) & (upper > 0.4999)).all()
