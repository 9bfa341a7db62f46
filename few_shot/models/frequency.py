"""FEDSNet's first part: a gate that strengthens the fine detail of a feature map."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

_GAIN = 1.8
_CUTOFF_PERIOD = 10  # Frequencies above 0.1 cycles per sample get the gain.


class FrequencyGate(nn.Layer):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        start = nn.initializer.Uniform(-(channels**-0.5), channels**-0.5)
        self.gate = nn.Conv2D(channels, channels, 1, weight_attr=start, bias_attr=start)
        self._waves = _slow_waves(height, width)

    def forward(self, maps: Tensor) -> Tensor:
        """[N,C,h,w] -> [N,C,h×w]"""
        x = maps.flatten(2)
        # The filter is a product with its few slow waves, since ONNX export has no FFT.
        waves = paddle.to_tensor(self._waves, maps.dtype)
        detail = x - paddle.matmul(paddle.matmul(x, waves, transpose_y=True), waves)
        return x + F.sigmoid(self.gate(maps)).flatten(2) * detail * (_GAIN - 1)


def _slow_waves(height: int, width: int) -> np.ndarray:
    """[R, h×w]: an orthonormal basis (Hartley's) of the frequencies that are left as they are."""
    y, x = np.indices((height, width)).reshape(2, -1)
    # In whole numbers, so that a frequency right on the cutoff is not at the mercy of rounding.
    radii = (np.minimum(y, height - y) * width) ** 2 + (np.minimum(x, width - x) * height) ** 2
    slow = radii * _CUTOFF_PERIOD**2 <= (height * width) ** 2
    phases = 2 * np.pi * (np.outer(y[slow], y) / height + np.outer(x[slow], x) / width)
    return (np.cos(phases) + np.sin(phases)) / np.sqrt(height * width)
