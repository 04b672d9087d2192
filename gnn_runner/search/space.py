"""A search space, written in Hydra's sweep syntax and sampled by Optuna."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import HydraException
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from gnn_runner.errors import InputError
from gnn_runner.runs.identity import NON_IDENTIFYING_KEYS

# A value for each searched key: a number, or a choice in its command-line spelling.
Point = dict[str, Any]

SEARCHABLE_PREFIXES = ("model.", "trainer.", "readout.")
SIGNIFICANT_DIGITS, MAX_CHOICES = 4, 100


@dataclass(frozen=True)
class SearchSpace:
    """The searched options. Both mappings are keyed by override key, including any leading `+`."""

    sweeps: Mapping[str, Override]
    distributions: Mapping[str, BaseDistribution]

    @classmethod
    def from_overrides(cls, overrides: Sequence[Override]) -> "SearchSpace":
        """Create the space from sweep overrides. Raise `InputError` if one cannot be searched."""
        if not overrides:
            raise InputError("There is nothing to search. Give a range, as in trainer.lr=0.001,0.01.")
        sweeps = {override.get_key_element(): override for override in overrides}
        return cls(sweeps, {key: _create_distribution(override) for key, override in sweeps.items()})

    @property
    def expressions(self) -> dict[str, str]:
        """The sweep expression of each key."""
        return {key: str(sweep.input_line).partition("=")[2] for key, sweep in self.sweeps.items()}

    def generate_boundary_points(self) -> Iterator[Point]:
        """Yield points that together cover every choice and both bounds of every range."""
        values = {key: _get_boundary_values(distribution) for key, distribution in self.distributions.items()}
        first_point = {key: boundary_values[0] for key, boundary_values in values.items()}
        yield first_point
        yield from (
            first_point | {key: value}
            for key, boundary_values in values.items()
            for value in boundary_values[1:]
        )

    def find_point(self, options: Mapping[str, Any]) -> Point | None:
        """Return the point with the values in `options`, or None if they are outside the space."""
        point: Point = {}
        for key, sweep in self.sweeps.items():
            value, distribution = options.get(sweep.key_or_group), self.distributions[key]
            if isinstance(distribution, CategoricalDistribution):
                pairs = zip(sweep.sweep_string_iterator(), sweep.sweep_iterator(), strict=True)
                point[key] = next((text for text, choice in pairs if choice == value), None)
            else:
                point[key] = (
                    value if isinstance(value, int | float) and distribution._contains(value) else None
                )
        return None if None in point.values() else point

    def round_point(self, point: Point) -> Point:
        """Round the floats of `point` to `SIGNIFICANT_DIGITS`, within their bounds."""
        return {
            key: min(max(float(f"{point[key]:.{SIGNIFICANT_DIGITS}g}"), distribution.low), distribution.high)
            if isinstance(distribution, FloatDistribution)
            else point[key]
            for key, distribution in self.distributions.items()
        }


def format_overrides(point: Point) -> list[str]:
    """Format `point` as command-line overrides."""
    return [f"{key}={value}" for key, value in point.items()]


def _create_distribution(override: Override) -> BaseDistribution:
    key, sweep = override.key_or_group, override.value()
    if not key.startswith(SEARCHABLE_PREFIXES) or key in (*NON_IDENTIFYING_KEYS, "trainer.score_test"):
        raise InputError(
            f"{override.input_line}: a search has one model, one dataset and one split, and varies only "
            "the options under model, trainer and readout."
        )
    is_numeric = isinstance(sweep, IntervalSweep) or (
        isinstance(sweep, RangeSweep) and isinstance(sweep.step, int)
    )
    if tags := set(getattr(sweep, "tags", ())) - ({"log"} if is_numeric else set()):
        raise InputError(
            f"{override.input_line}: {min(tags)} is not a tag for it. Only intervals take one, log."
        )
    try:
        if isinstance(sweep, IntervalSweep):
            log = "log" in sweep.tags
            assert sweep.start is not None and sweep.end is not None
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                return IntDistribution(sweep.start, sweep.end, log=log)
            return FloatDistribution(sweep.start, sweep.end, log=log)
        if isinstance(sweep, RangeSweep) and isinstance(steps := sweep.range(), range) and steps:
            bounds = sorted([steps[0], steps[-1]])
            return IntDistribution(bounds[0], bounds[1], log="log" in sweep.tags, step=abs(steps.step))
        if len(choices := list(islice(override.sweep_string_iterator(), MAX_CHOICES + 1))) > MAX_CHOICES:
            raise ValueError(f"it has more than {MAX_CHOICES} values. Use interval(a,b).")
        return CategoricalDistribution(choices)
    except (ValueError, HydraException) as error:
        raise InputError(f"{override.input_line} cannot be searched: {error}") from None


def _get_boundary_values(distribution: BaseDistribution) -> Sequence[Any]:
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return [distribution.low, distribution.high]
    assert isinstance(distribution, CategoricalDistribution)
    return distribution.choices
