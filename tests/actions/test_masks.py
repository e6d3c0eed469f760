import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sb3_ppo_plus.actions.box_transforms import BoxTransform
from sb3_ppo_plus.actions.masks import compute_legal_count_bound, validate_masks
from sb3_ppo_plus.actions.transforms import DiscreteTransform
from sb3_ppo_plus.networks.actor_heads import create_actor_head
from tests.envs import create_box

TRANSFORM = DiscreteTransform(spaces.MultiDiscrete([2, 3]))
MASK = [True, False, False, True, True]


@pytest.mark.parametrize(
    "masks",
    [MASK, [MASK], np.int8(MASK), np.float32([MASK]), th.tensor(MASK), [[1, 0], [0, 1, 1]], [(np.ones(1), [0, 0, 1, 1])]],
)
def test_every_spelling_of_a_mask_is_accepted(masks):
    np.testing.assert_array_equal(validate_masks(masks, TRANSFORM, 1), np.array([MASK]), strict=True)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (MASK[:4], "must have 5 values"),
        ([1, 1, 0, 0, 0], "no legal action in choice 1 for env 0"),
        ([0, -np.inf, -np.inf, 0, 0], "True or 1 for a legal action"),
        ([1, np.nan, 1, 1, 1], "True or 1 for a legal action"),
        ([None], "True or 1 for a legal action"),
    ],
)
def test_invalid_masks_are_named(masks, message):
    with pytest.raises(ValueError, match=message):
        validate_masks(masks, TRANSFORM, 1)


def test_box_actions_take_no_masks():
    with pytest.raises(ValueError, match="needs a Discrete"):
        validate_masks([True], BoxTransform(create_box()), 1)


@pytest.mark.parametrize(
    ("width", "legal_count", "expected"), [(100, 3, None), (5000, 1, 1), (5000, 3, 4), (5000, 2000, None)]
)
def test_legal_count_bound(width, legal_count, expected):
    assert compute_legal_count_bound(np.arange(width) < np.array([[1], [legal_count]])) == expected


def create_distribution(space, logits):
    transform = DiscreteTransform(space)
    head = create_actor_head(space, transform, 1)
    return head.distribution_class(transform, logits, head.layout)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 1000), st.sampled_from([1.0, 100.0]))
def test_masked_distribution_is_the_softmax_of_the_legal_logits(counts, seed, scale):
    th.manual_seed(seed)
    logits = (scale * th.randn(1, sum(counts))).requires_grad_()
    masks = [(th.rand(count) < 0.5) | (th.arange(count) == seed % count) for count in counts]
    distribution = create_distribution(spaces.MultiDiscrete(counts), logits)
    distribution.apply_masking(masks)

    expected = [
        th.distributions.Categorical(logits=part[mask]) for part, mask in zip(logits[0].split(counts), masks, strict=True)
    ]
    assert_close(distribution.entropy()[0], sum(choice.entropy() for choice in expected), atol=1e-5, rtol=1e-4)
    assert_close(distribution.transform.compute_max_entropies(distribution.masks)[0], sum(mask.sum().log() for mask in masks))
    extreme_noise = th.tensor([-40.0, -5, 0, 5, 40])[None, :, None].expand(1, -1, len(counts))
    samples = [distribution.transform_noise(extreme_noise)[0], distribution.get_raw_mode()]
    samples = th.cat(samples + [distribution.sample_raw_actions() for _ in range(5)])
    assert all(mask[classes.long()].all() for mask, classes in zip(masks, samples.T, strict=True))
    (distribution.entropy().sum() + distribution.compute_log_probs(samples[None]).sum()).backward()
    assert not logits.grad[0, ~th.cat(masks)].any()


def test_masked_samples_have_the_renormalized_frequencies():
    th.manual_seed(0)
    distribution = create_distribution(spaces.Discrete(4), th.tensor([0.1, 0.4, 0.3, 0.2]).log().expand(20_000, -1))
    distribution.restrict(th.tensor([True, False, True, False]).expand(20_000, -1))
    frequencies = distribution.sample().bincount(minlength=4) / 20_000
    assert_close(frequencies, th.tensor([0.25, 0, 0.75, 0]), atol=0.01, rtol=0)
