"""Progress messages for the loops that run before training starts."""

import logging
import time
from collections.abc import Iterator, Sequence

# A shorter loop is dominated by data loading, so its item count is not informative.
MIN_ITEM_COUNT = 100
LOG_INTERVAL_SECONDS = 2.0

logger = logging.getLogger(__name__)


def track_progress[T](combinations: Sequence[T], action: str) -> Iterator[T]:
    """Yield `combinations`, and log how many are finished at most once per `LOG_INTERVAL_SECONDS`."""
    logged_at, total = time.monotonic(), len(combinations)
    for index, combination in enumerate(combinations):
        if total >= MIN_ITEM_COUNT and time.monotonic() - logged_at >= LOG_INTERVAL_SECONDS:
            logger.info("%s: %s of %s combinations.", action, f"{index:,}", f"{total:,}")
            logged_at = time.monotonic()
        yield combination
