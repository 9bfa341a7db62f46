"""The answers that examples get from the other examples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import paddle
from tqdm import tqdm

from few_shot.core import features
from few_shot.core.learner import Learner, State
from few_shot.ops.tensors import to_tensor
from few_shot.utils import evaluating

_QUERIES_A_BATCH = 256


class Task(NamedTuple):
    """Each example that is scored must have another in its class."""

    learner: Learner
    found: np.ndarray  # features [S, ...], class by class
    labels: np.ndarray  # one-hot [S,K]
    names: np.ndarray | None = None

    def at_once(
        self, scored: Sequence[int], state_of_all: Callable[[], State]
    ) -> np.ndarray | None:
        """Probabilities [len(scored), K], if the head can do without a whole fit for each."""
        if (logits := self.learner.leave_one_out(self.found, self.labels, self.names)) is not None:
            return features.probabilities(to_tensor(logits[list(scored)]))
        if not (self.learner.classes_apart and self.learner.takes_features):
            return None
        columns, rows, state = self.labels.argmax(1), [], state_of_all()
        for start in range(0, len(scored), _QUERIES_A_BATCH):
            batch = list(scored[start : start + _QUERIES_A_BATCH])
            with evaluating(self.learner):
                logits = self.learner.score(state, to_tensor(self.found[batch])).numpy()
                own = [self._own_logit(index, columns == columns[index]) for index in batch]
            logits[np.arange(len(batch)), columns[batch]] = own
            rows.append(features.probabilities(to_tensor(logits)))
        return np.concatenate(rows)

    def _own_logit(self, index: int, in_class: np.ndarray) -> float:
        in_class[index] = False
        others = to_tensor(self.found[in_class])
        state = self.learner.summarise(others, paddle.ones([len(others), 1], others.dtype))
        return self.learner.score(state, to_tensor(self.found[[index]])).item()

    def in_folds(self, scored: Sequence[int], folds: int, progress: bool = False) -> np.ndarray:
        """The same from a fit for each fold. Neighbours go to different folds: no class is lost."""
        answers = np.empty((len(scored), self.labels.shape[1]), self.found.dtype)
        for fold in tqdm(range(folds), "Leaving out", leave=False, disable=not progress or None):
            out = list(scored[fold::folds])
            others = (np.delete(each, out, 0) for each in (self.found, self.labels))
            state = features.adapt(self.learner, next(others), next(others), self.names)
            answers[fold::folds] = features.answers(self.learner, state, self.found[out])
        return answers
