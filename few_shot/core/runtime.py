"""Where and how a command computes. None of this is part of a model or of a run's settings."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from few_shot.errors import FewShotError
from few_shot.installation import GPU_INSTALL
from few_shot.options import Options, option
from few_shot.settings import MAX_THREADS

_DETERMINISTIC = "FLAGS_cudnn_deterministic"
_NO_GPU_BUILD = (
    "--device gpu needs Paddle's GPU build, and this is its CPU build. Only one may be installed: "
    f"run `pip uninstall paddlepaddle`, then {GPU_INSTALL}. Or use --device cpu."
)
_NO_GPU = (
    "--device gpu was asked for, but paddlepaddle-gpu sees no GPU. "
    "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu."
)


def on_gpu() -> bool:
    import paddle

    return paddle.get_device().startswith("gpu")


@contextmanager
def _gpu_flags(**flags: bool) -> Iterator[None]:
    """Paddle's flags inside the block, but for those that this build lacks, as a CPU's does."""
    import paddle

    with ExitStack() as stack:
        for name, value in flags.items():
            with suppress(ValueError):
                stack.callback(paddle.set_flags, paddle.get_flags(name))
                paddle.set_flags({name: value})
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Without --precision; and without TF32, in which a GPU's products keep three digits."""
    from paddle.base import core

    from few_shot.ops.precision import unreduced

    with unreduced(), ExitStack() as stack:
        # Some of Paddle's kernels read the flags, and others the switches.
        stack.enter_context(_gpu_flags(FLAGS_cudnn_allow_tf32=False, FLAGS_cublas_allow_tf32=False))
        for library in ("cudnn", "cublas"):
            switch = getattr(core, f"set_{library}_switch")
            stack.callback(switch, getattr(core, f"get_{library}_switch")())
            switch(False)
        yield


@dataclass(frozen=True)
class Runtime(Options):
    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    kernels: str = option(
        "auto",
        "auto uses the fast CPU kernels where they apply, and stock only Paddle's operations",
        choices=("auto", "stock"),
    )
    threads: int = option(
        0,
        "CPU threads; 0 takes every core that the process may use",
        minimum=0,
        maximum=MAX_THREADS,
    )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Compute this way inside the block. The number of threads stays set after it."""
        import paddle

        from few_shot import ops

        gpu_build = paddle.device.is_compiled_with_cuda()
        has_gpu = gpu_build and paddle.device.cuda.device_count() > 0
        if self.device == "gpu" and not has_gpu:
            raise FewShotError(_NO_GPU if gpu_build else _NO_GPU_BUILD)
        if self.threads:
            ops.set_threads(self.threads)
        previous = paddle.get_device()
        paddle.set_device("gpu" if has_gpu and self.device != "cpu" else "cpu")
        # Some of cuDNN's algorithms add in any order, so that a resumed run would drift.
        flags = {} if _DETERMINISTIC in os.environ else {_DETERMINISTIC: True}
        try:
            with ops.use_kernels(self.kernels), _gpu_flags(**flags):
                yield
        finally:
            paddle.set_device(previous)
