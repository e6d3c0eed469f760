"""Arranges the classes of several choices in rectangular tensors, so that one softmax serves many choices."""

import numpy as np
import torch as th
from torch import nn

# A group is padded to its largest class count, up to this multiple of its classes plus this constant.
MAX_PADDING_RATIO = 2
PADDING_ALLOWANCE = 64


def group_choices(class_counts: list[int]) -> list[list[int]]:
    """Partition the choices' indices into groups of similar class counts, so that memory follows the sum of the counts."""
    groups: list[list[int]] = []
    width = class_total = 0
    for index in sorted(range(len(class_counts)), key=class_counts.__getitem__, reverse=True):
        class_total += class_counts[index]
        if not groups or (len(groups[-1]) + 1) * width > MAX_PADDING_RATIO * class_total + PADDING_ALLOWANCE:
            groups.append([])
            width = class_total = class_counts[index]
        groups[-1].append(index)
    return list(map(sorted, groups))


class ChoiceLayout(nn.Module):
    """:ivar shapes: Each group's choice count and largest class count."""

    choice_order: th.Tensor
    inverse_order: th.Tensor
    columns: th.Tensor
    is_class: th.Tensor

    def __init__(self, class_counts: list[int]):
        super().__init__()
        counts, self.groups = np.array(class_counts), group_choices(class_counts)
        self.shapes = [(len(group), int(counts[group].max())) for group in self.groups]
        self.is_rectangular = len(set(class_counts)) == 1
        order = np.concatenate(self.groups)
        widths = np.concatenate([np.full(*shape) for shape in self.shapes])
        choices, classes = order.repeat(widths), np.concatenate([np.arange(width) for width in widths])
        is_class = classes < counts[choices]
        columns = (counts.cumsum() - counts)[choices] + classes * is_class
        buffers = {"choice_order": order, "inverse_order": order.argsort(), "columns": columns, "is_class": is_class}
        for name, values in buffers.items():
            self.register_buffer(name, th.tensor(values), persistent=False)

    def split_classes(self, values: th.Tensor, fill_value: float | bool) -> list[th.Tensor]:
        """Map [B, class count], with the choices end to end, to one padded tensor [B, *shape] for each group."""
        if self.is_rectangular:
            return [values.reshape(-1, *self.shapes[0])]
        padded = values.index_select(1, self.columns).where(self.is_class, fill_value)
        parts = padded.split([choice_count * width for choice_count, width in self.shapes], 1)
        return [part.reshape(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def split_choices(self, values: th.Tensor) -> list[th.Tensor]:
        """Map [B, D, ...] to one tensor [B, choice count, ...] for each group."""
        if len(self.shapes) == 1:
            return [values]
        return list(values.index_select(1, self.choice_order).split([shape[0] for shape in self.shapes], 1))

    def join_choices(self, parts: list[th.Tensor]) -> th.Tensor:
        """Invert ``split_choices``."""
        return parts[0] if len(parts) == 1 else th.cat(parts, 1).index_select(1, self.inverse_order)
