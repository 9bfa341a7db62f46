"""What is refused before any model is loaded."""

from numbers import Integral

from few_shot.errors import FewShotError

MOST_SUGGESTED = 1000


def check_count(count: int) -> None:
    if not (isinstance(count, Integral) and 1 <= count <= MOST_SUGGESTED):
        raise FewShotError(
            f"--count must be from 1 to {MOST_SUGGESTED:,}, not {count!r}. For more, label these "
            "and ask again."
        )
