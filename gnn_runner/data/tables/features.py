"""Encodes one column as model inputs. Encoders are fitted on training rows, and saved with the model."""

import hashlib
import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from gnn_runner.data.tables.names import normalize_name
from gnn_runner.data.tables.parsers import Column, Mask, Numbers

Floats = NDArray[np.float32]

# In standard deviations. A value far outside training would otherwise decide a score alone.
MAX_Z_SCORE = 6
SECONDS_PER_DAY = 86_400
INVALID_CELL_HINT = "Fix it, or name the column in dataset.categories or dataset.exclude."


class Feature(BaseModel):
    """The fitted encoder of one column. Every field name is stored in `model.json`.

    A number v is transformed to asinh((v - origin) / scale), which keeps its sign and compresses heavy tails.

    Attributes:
        mean, deviation: The mean and standard deviation of the transformed training values.
        categories: The most frequent values. With `has_others`, all the rest share one more column.
        salt: If set, `categories` holds digests of the salt and the value, and not the values.
        bounds: The 1st and 99th percentile of the transformed training values, rounded outwards.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    kind: Literal["number", "boolean", "date", "category"]
    origin: float = 0
    scale: float = 1
    mean: float = 0
    deviation: float = 1
    has_missing: bool = False
    has_negatives: bool = False
    categories: list[str] = []
    has_others: bool = False
    salt: str | None = None
    bounds: tuple[float, float] | None = None

    @classmethod
    def fit_numeric(
        cls, name: str, kind: Literal["number", "boolean", "date"], train_values: Numbers
    ) -> "Feature":
        """Fit the scale and the statistics on `train_values`, in which NaN is missing."""
        present = train_values[~np.isnan(train_values)]
        origin = present.min() if kind == "date" else 0
        magnitudes = np.abs(present[present != origin] - origin)
        scale = (magnitudes.max() if kind == "date" else np.median(magnitudes)) if len(magnitudes) else 1
        transformed = np.arcsinh((present - origin) / scale)
        low, high = np.percentile(transformed, [1, 99]) * 10
        return cls(
            name=name,
            kind=kind,
            bounds=(np.ceil(low - 1) / 10, np.floor(high + 1) / 10) if kind == "number" else None,
            origin=origin,
            scale=scale,
            mean=transformed.mean(),
            deviation=transformed.std() or 1,
            has_missing=len(present) < len(train_values),
            has_negatives=bool((present < origin).any()),
        )

    @classmethod
    def fit_categorical(
        cls, name: str, texts: list[str], train_codes: NDArray[np.int64], limit: int
    ) -> "Feature":
        """Keep the `limit` most frequent categories that occur more than once in `train_codes`."""
        counts = np.bincount(train_codes, minlength=len(texts))
        # Ties go by name, so that the order of the rows does not matter.
        frequent_codes = sorted(
            np.flatnonzero(counts > 1), key=lambda code: (-counts[code], normalize_name(texts[code]))
        )[:limit]
        names = [normalize_name(texts[code]) for code in frequent_codes]
        has_others = int(counts[frequent_codes].sum()) < len(train_codes)
        return cls(name=name, kind="category", categories=names, has_others=has_others)

    def parse(self, column: Column) -> Numbers:
        """Parse `column` into the values that the `encode_` methods take."""
        if self.kind != "category":
            return column.parse(self.kind)
        return self.index_categories(*read_categories(column))

    def index_categories(self, texts: list[str], codes: NDArray[np.int64]) -> Numbers:
        """Return each row's index in `categories`, or `len(categories)` for any other value."""
        index_by_category = {name: index for index, name in enumerate(self.categories)}
        keys = (
            _hash_category(normalize_name(text), self.salt) if self.salt else normalize_name(text)
            for text in texts
        )
        return np.array([index_by_category.get(key, len(index_by_category)) for key in keys], np.float64)[
            codes
        ]

    def hash_categories(self, salt: str) -> "Feature":
        """Return a copy whose categories are salted digests."""
        digests = [_hash_category(category, salt) for category in self.categories]
        return self.model_copy(update={"categories": digests, "salt": salt}) if digests else self

    def encode_inputs(self, values: Numbers) -> Floats:
        """Return standardized `[row_count, width]` inputs of nodes or scored rows. Missing values give 0."""
        if self.kind == "category":
            return self._encode_one_hot(values)
        standardized = (np.arcsinh(self.rescale(values)) - self.mean) / self.deviation
        columns = [standardized.clip(-MAX_Z_SCORE, MAX_Z_SCORE), *[np.isnan(values)] * self.has_missing]
        for period in (SECONDS_PER_DAY, 7 * SECONDS_PER_DAY) if self.kind == "date" else ():
            columns += [wave(values % period * (2 * math.pi / period)) for wave in (np.sin, np.cos)]
        return np.nan_to_num(np.stack(columns, 1, dtype=np.float32), copy=False)

    def encode_channels(self, values: Numbers) -> Floats:
        """Return non-negative `[row_count, width]` edge features. Negative values have their own channel."""
        if self.kind == "category":
            return self._encode_one_hot(values)
        transformed = np.nan_to_num(np.arcsinh(self.rescale(values)))
        return np.stack([transformed, -transformed][: 1 + self.has_negatives], 1, dtype=np.float32).clip(
            min=0
        )

    @property
    def channel_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={value}" for value in self.categories + ["(other)"] * self.has_others]
        return [self.name, f"{self.name} (negative)"][: 1 + self.has_negatives]

    def rescale(self, values: Numbers) -> Numbers:
        """Subtract `origin` and divide by `scale`."""
        return ((values - self.origin) / self.scale).clip(-1e30, 1e30)

    def _encode_one_hot(self, indices: Numbers) -> Floats:
        return (indices[:, None] == np.arange(len(self.categories) + self.has_others)).astype(np.float32)


def read_categories(column: Column) -> tuple[list[str], NDArray[np.int64]]:
    """Return `column.factorize()`, with the user's missing-value markers as blanks.

    The default markers stay categories, because NA is also North America and a blank is a category too.
    """
    texts, codes = column.factorize()
    if not column.na_values:
        return texts, codes
    names, merged = np.unique(
        np.array(["" if text.lower() in column.na_values else text for text in texts], object),
        return_inverse=True,
    )
    return names.tolist(), merged[codes]


def _hash_category(category: str, salt: str) -> str:
    return hashlib.sha256(f"{salt}\0{category}".encode()).hexdigest()[:16]


def concatenate_columns(blocks: list[Floats], row_count: int) -> Floats:
    """Concatenate `[row_count, width]` blocks, of which there may be none."""
    return np.hstack([np.empty((row_count, 0), np.float32), *blocks])


def has_variation(values: Numbers, row_mask: Mask) -> bool:
    """Return whether `values` is not constant on the rows in `row_mask`."""
    selected = values[row_mask]
    return not np.isnan(selected).all() and bool((selected != selected[0]).any())
