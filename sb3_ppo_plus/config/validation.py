"""Validation of arguments. Each error message starts with the argument's name."""

import math
import re
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np


class NumberRule(NamedTuple):
    description: str
    accepts: Callable[[float], bool]
    convert: Callable[[Any], Any] = float


# The Zoo's YAML gives counts such as 2e4 as floats.
COUNT = NumberRule("a whole number of at least 1", lambda value: 1 <= value < math.inf and value.is_integer(), int)
SAMPLE_COUNT = NumberRule("a whole number of at least 2", lambda value: value >= 2 and COUNT.accepts(value), int)
INTEGER = NumberRule("a whole number", float.is_integer, int)
FINITE = NumberRule("a finite number", math.isfinite)
NON_NEGATIVE = NumberRule("a finite number of at least 0", lambda value: 0 <= value < math.inf)
POSITIVE = NumberRule("a finite number above 0", lambda value: 0 < value < math.inf)
POSITIVE_OR_INFINITE = NumberRule("a number above 0", lambda value: value > 0)
FRACTION = NumberRule("a number from 0 to 1", lambda value: 0 <= value <= 1)


def validate_number(name: str, value: Any, rule: NumberRule, *alternatives: str | bool | None) -> Any:
    """Return ``value`` as a plain int or float, or unchanged if it is one of ``alternatives``."""
    if (value is None or isinstance(value, (str, bool, np.bool_))) and value in alternatives:
        return value
    if isinstance(value, Real) and not isinstance(value, bool) and rule.accepts(float(value)):
        return rule.convert(value)
    is_yaml_string = isinstance(value, str) and re.fullmatch(r"[\d.]+[eE][-+]?\d+", value)
    hint = f". YAML reads that as a string; write !!float {value}" if is_yaml_string else ""
    raise ValueError(f"{name} must be {' or '.join([rule.description, *map(repr, alternatives)])}, not {value!r}{hint}")


def validate_schedule(name: str, value: Any, *alternatives: None) -> Any:
    if not callable(value):
        return validate_number(name, value, NON_NEGATIVE, *alternatives)
    validate_number(f"{name}(1.0)", float(value(1.0)), NON_NEGATIVE)
    return value


def validate_boolean(name: str, value: Any, *alternatives: str | None) -> Any:
    if isinstance(value, (int, np.bool_)):
        return bool(value)
    if (value is None or isinstance(value, str)) and value in alternatives:
        return value
    raise ValueError(f"{name} must be {' or '.join(map(repr, (True, False, *alternatives)))}, not {value!r}")


def parse_net_arch(net_arch: Any) -> tuple[list[int], list[int]]:
    """Return the actor's and the critics' hidden widths, from any form of ``net_arch`` that PPO takes."""
    if isinstance(net_arch, list) and net_arch and isinstance(net_arch[0], dict):
        warnings.warn("Pass net_arch=dict(pi=..., vf=...) instead of net_arch=[dict(pi=..., vf=...)].", stacklevel=3)
        net_arch = net_arch[0]
    by_network = net_arch if isinstance(net_arch, dict) else {"pi": net_arch, "vf": net_arch}
    if set(by_network) - {"pi", "vf"} or not all(isinstance(widths, (list, tuple)) for widths in by_network.values()):
        raise ValueError(f"net_arch must be a list of widths, or a dict of such lists under 'pi' and 'vf', not {net_arch!r}")
    actor_widths, critic_widths = (
        [validate_number("net_arch's width", width, COUNT) for width in by_network.get(key, [])] for key in ("pi", "vf")
    )
    return actor_widths, critic_widths


def reject_ignored_overrides(name: str, subclass: type, base_class: type, methods: tuple[str, ...], replacement: str) -> None:
    """Refuse a subclass that overrides ``methods`` through which PPO trains and PPO+ does not."""
    for method in methods:
        if getattr(subclass, method, None) is not getattr(base_class, method, None):
            raise ValueError(f"{name} {subclass.__name__} overrides {method}(), which training would ignore. {replacement}")
