"""The processes of one job, as `paddle.distributed.launch` starts them. Rank 0 leads."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import joblib
import numpy as np
import paddle
from paddle import Tensor, distributed

from few_shot.callbacks.base import Callback, Logs
from few_shot.core.runtime import on_gpu
from few_shot.errors import FewShotError
from few_shot.ops.tensors import to_tensor
from few_shot.settings import MAX_RANK_WAIT_SECONDS


class Ranks:
    """Making one joins the job on the present device. Without a launcher it is a job of one."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.leads = self.rank == 0
        if self.size > 1:
            backend = "NCCL" if on_gpu() else "Gloo"
            if not hasattr(paddle.base.core, f"ProcessGroup{backend}"):
                raise FewShotError(
                    f"Several processes talk through {backend}, which this build of Paddle lacks, "
                    "as those for Windows and macOS do. Train in one process, where --shards "
                    f"{self.size} gives the same result."
                )
            os.environ["PADDLE_DISTRI_BACKEND"] = backend.lower()
            with self._talking():
                distributed.init_parallel_env()
                self._store = paddle.base.core.create_or_get_global_tcp_store()

    @property
    def cores_each(self) -> int:
        return max(joblib.cpu_count() // int(os.environ.get("PADDLE_LOCAL_SIZE", self.size)), 1)

    def share(self, value: Any) -> Any:
        """Rank 0's `value`, on every rank."""
        box = [value]
        if self.size > 1:
            with self._talking():
                self._meet()
                distributed.broadcast_object_list(box, src=0)
        return value if self.leads else box[0]

    def average(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Each of `tensors`, which have one dtype, averaged over the ranks in one exchange."""
        if self.size == 1:
            return list(tensors)
        # Detached, or a gradient among them would make the running statistics pass for weights.
        flat = paddle.concat([tensor.detach().flatten() for tensor in tensors])
        with self._talking():
            if not on_gpu():
                self._meet()
            distributed.all_reduce(flat)
        parts = (flat / self.size).split([int(tensor.size) for tensor in tensors])
        return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def _meet(self) -> None:
        """Wait for every rank. Gloo itself gives up after 30 s, and is deaf to signals meanwhile.

        Only rank 0 needs a deadline: the store lives in it, so its end is everyone's.
        """
        began, arrivals = time.monotonic(), self._store.add("few-shot/arrivals", 1)
        complete = arrivals + -arrivals % self.size
        while arrivals < complete:
            waited = time.monotonic() - began
            if self.leads and waited > MAX_RANK_WAIT_SECONDS:
                raise TimeoutError(f"no answer for {waited:.0f} s")
            time.sleep(min(2e-4 + waited / 20, 0.1))
            arrivals = self._store.add("few-shot/arrivals", 0)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise FewShotError(
                f"Rank {self.rank} lost touch with the job's other processes ({cause}). See the "
                "launcher's workerlog files for the cause, and launch again with --resume."
            ) from error


class AverageLogs(Callback):
    """Gives every rank the same logs, so that all change the rate, and stop, at the same epoch."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        names = [name for name, value in logs.items() if isinstance(value, Real)]
        own = to_tensor(np.array([logs[name] for name in names], np.float64))
        logs.update(zip(names, self._ranks.average([own])[0].tolist(), strict=True))
