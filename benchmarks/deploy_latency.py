"""The latency of a 5-way classifier graph in ONNX Runtime and Paddle Inference, as a table.

It times one call on prepared images, with the copies in and out. It needs the onnx extra.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from few_shot.checkpoints import Card, load_model, new_model
from few_shot.datasets import draw_glyph, prepare_image
from few_shot.export import export_model
from few_shot.methods import ProtoOptions
from few_shot.predict import Classifier

Run = Callable[[np.ndarray], np.ndarray]


def onnx_runtime(files: list[str], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(files[0], options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def paddle_inference(files: list[str], threads: int, onednn: bool = True) -> Run:
    from paddle import inference

    config = inference.Config(*files[:2])
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if not onednn:
        config.disable_onednn()
    predictor = inference.create_predictor(config)

    def run(images: np.ndarray) -> np.ndarray:
        predictor.get_input_handle("images").copy_from_cpu(images)
        predictor.run()
        return predictor.get_output_handle("probabilities").copy_to_cpu()

    return run


RUNTIMES = {
    "ONNX Runtime": ("onnx", onnx_runtime),
    "Paddle Inference": ("paddle", paddle_inference),
    "Paddle Inference without oneDNN": ("paddle", partial(paddle_inference, onednn=False)),
}


def median_milliseconds(run: Run, images: np.ndarray, repeats: int) -> float:
    warm_up, times = 3, []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        run(images)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warm_up:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="default: an untrained ProtoNet at 28x28")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    name = arguments.model
    model = load_model(name) if name else new_model(Card("proto", ProtoOptions()))
    classifier = Classifier(model).fit([draw_glyph(index, 0) for index in range(5)], range(5))
    drawings = [draw_glyph(index % 5, index) for index in range(arguments.batch)]
    images = np.stack([prepare_image(drawing, model.card.images) for drawing in drawings])
    expected = classifier.predict_proba(drawings)

    lines = [f"| Runtime | One image, ms | {arguments.batch} images, ms |", "|---|---|---|"]
    with tempfile.TemporaryDirectory() as folder:
        files = {
            format: export_model(classifier, Path(folder, out), format=format)["files"]
            for format, out in (("onnx", "graph.onnx"), ("paddle", "graph"))
        }
        for title, (format, open_graph) in RUNTIMES.items():
            run = open_graph(files[format], arguments.threads)
            np.testing.assert_allclose(run(images), expected, atol=1e-4)
            one, many = (
                median_milliseconds(run, x, arguments.repeats) for x in (images[:1], images)
            )
            lines.append(f"| {title} | {one:.2f} | {many:.1f} |")
    print("\n".join(lines))  # At the end, since Paddle Inference prints too.


if __name__ == "__main__":
    main()
