"""`photos` on JPEG files of 640×480: ours in each precision, and its peers.

Each contestant has its own process, and they take turns. The peers get our decoding and reading
ahead, and stop at the features; ours goes on to the probabilities. One that is not installed, or
fails, is not measured.
"""

import argparse
import io
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.speed.worker import KEEP_MEMORY
from few_shot.datasets import ImageSettings, prepare_image
from few_shot.embed.ahead import ahead
from few_shot.kernels.threads import set_thread_count, thread_count

IMAGES = ImageSettings("frame", 224, 3, draft=True)
GIGAFLOPS = 35.0  # of one image's matrix products
PEER_BATCH = 4
# ONNX Runtime has no such switch.
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}

Embed = Callable[[np.ndarray], np.ndarray]


def write_photos(folder: Path) -> None:
    """JPEGs of 640×480: each class is a pattern of colours, under noise."""
    random = np.random.default_rng(0)
    patterns = random.uniform(0, 255, (2, 12, 16, 3))
    for number, place in enumerate(["support/0", "support/1"] * 5 + ["queries"] * 100):
        pixels = random.normal(patterns[number % 2], 20).clip(0, 255).astype(np.uint8)
        (folder / place).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((640, 480)).save(folder / place / f"{number:03}.jpg")


def write_graphs(folder: Path) -> None:
    """Those that are not there yet."""
    from few_shot.checkpoints import load_model
    from few_shot.export import export_model
    from few_shot.predict import Classifier

    model = load_model("photos", names=False, precision="float32")
    if not (folder / "photos.onnx").exists():
        export_model(model, folder / "photos.onnx", graph="encoder")
    if not (folder / "photos.json").exists():
        export_model(model, folder / "photos", graph="encoder", format="paddle")
    if not (folder / "int8.onnx").exists():
        classifier = Classifier(model).fit(folder / "support")
        export_model(classifier, folder / "int8.onnx", graph="encoder", int8=True)


def pytorch(precision: str, graphs: Path) -> Embed:
    import torch

    from few_shot.checkpoints import load_model
    from few_shot.parity.twins import new_backbone_twin

    torch.set_num_threads(thread_count())
    learner, card = load_model("photos")
    with torch.device("meta"):
        network, dtype = new_backbone_twin(card)[0].eval(), getattr(torch, precision)
    weights = {key: torch.tensor(x.numpy()) for key, x in learner.encoder.state_dict().items()}
    network.load_state_dict(weights, assign=True)
    network.to(dtype).requires_grad_(False)
    return lambda images: network(torch.from_numpy(images).to(dtype)).float().numpy()


def onnx_runtime(precision: str, graphs: Path) -> Embed:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    file = graphs / ("int8.onnx" if precision == "int8" else "photos.onnx")
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def openvino(precision: str, graphs: Path) -> Embed:
    """Its int8 is that of its own quantiser, NNCF, which is calibrated on the examples."""
    from openvino import Core, save_model

    hint, file = "bf16" if "bfloat16" in precision else "f32", graphs / "photos.onnx"
    if "int8" in precision and not (file := graphs / "nncf.xml").exists():
        os.environ["NNCF_CI"] = "1"  # It then sends no statistics.
        import nncf

        from few_shot.export.int8 import simplified

        images = nncf.Dataset([prepare_image(x, IMAGES)[None] for x in graphs.glob("support/*/*")])
        # It takes for weights only the constants that a product reads directly.
        folded = io.BytesIO(simplified(graphs / "photos.onnx").SerializeToString())
        exact, kind = Core().read_model(folded), nncf.ModelType.TRANSFORMER
        save_model(nncf.quantize(exact, images, model_type=kind), file, compress_to_fp16=False)
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": thread_count()}
    network = Core().compile_model(file, "CPU", settings)
    return lambda images: network(images)[0]


def paddle_inference(precision: str, graphs: Path) -> Embed:
    from paddle import inference

    config = inference.Config(str(graphs / "photos.json"), str(graphs / "photos.pdiparams"))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(thread_count())
    config.enable_onednn()
    if precision == "bfloat16":
        config.enable_onednn_bfloat16()
    predictor = inference.create_predictor(config)

    def embed(images: np.ndarray) -> np.ndarray:
        predictor.get_input_handle("images").copy_from_cpu(images)
        predictor.run()
        return predictor.get_output_handle("features").copy_to_cpu()

    return embed


PEERS = {
    "PyTorch": (pytorch, ("float32", "bfloat16")),
    "ONNX Runtime": (onnx_runtime, ("float32", "int8")),
    "OpenVINO": (openvino, ("float32", "bfloat16", "int8", "int8 and bfloat16")),
    "Paddle Inference": (paddle_inference, ("float32", "bfloat16")),
}
CONTESTANTS = [(name, each) for name, (_, precisions) in PEERS.items() for each in precisions]
CONTESTANTS += [("Ours", each) for each in ("float32", "int8")]

_label: Callable[[list[Path]], object]  # of this process's contestant


def enter(name: str, precision: str, graphs: Path, files: list[Path], threads: int) -> np.ndarray:
    """Ready this process as a contestant. Returns its features of the first files."""
    global _label
    set_thread_count(threads or None)
    if name == "Ours":
        from few_shot.checkpoints import load_model
        from few_shot.kernels.dense import FORMS
        from few_shot.predict import Classifier

        if precision not in FORMS:
            raise RuntimeError("This CPU lacks it.")
        classifier = Classifier(load_model("photos", names=False, precision=precision), cache=False)
        classifier.fit(files[:PEER_BATCH], range(PEER_BATCH))
        _label = classifier.predict_proba
        return np.stack([example.features for example in classifier.examples_])
    _label = partial(_in_batches, PEERS[name][0](precision, graphs))
    _label(files[:1])
    return _label(files[:PEER_BATCH])


def _in_batches(embed: Embed, files: list[Path]) -> np.ndarray:
    images, found = (read() for read in ahead(lambda x: prepare_image(x, IMAGES), files)), []
    while batch := list(islice(images, PEER_BATCH)):
        found.append(embed(np.stack(batch)))
    return np.concatenate(found)


def one_round(files: list[Path], clock: Callable[[], float]) -> tuple[float, float]:
    """Seconds an image: of all the files in one call, and of a quarter of them one at a time."""
    start, singles = clock(), files[: len(files) // 4]
    _label(files)
    middle = clock()
    for file in singles:
        _label([file])
    return (middle - start) / len(files), (clock() - middle) / len(singles)


def race(given: argparse.Namespace, graphs: Path, files: list[Path]) -> None:
    processes, features, spawn = {}, {}, multiprocessing.get_context("spawn")
    for who in CONTESTANTS:
        if given.avx2 and (who[0] == "ONNX Runtime" or "bfloat16" in who[1]):
            continue
        environment = os.environ.copy()
        os.environ.update(AVX2_ONLY if given.avx2 else {})
        os.environ.update(KEEP_MEMORY if who[0] != "Ours" else {})
        process = ProcessPoolExecutor(1, spawn)
        entered = process.submit(enter, *who, graphs, files, given.threads)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        try:
            features[who], processes[who] = entered.result(), process
        except Exception as error:
            print(f"{' in '.join(who)} is not measured: {error!r:.200}")
    clock, rounds = time.process_time if given.cpu_time else time.perf_counter, []
    for _ in range(given.rounds):
        rounds.append([x.submit(one_round, files, clock).result() for x in processes.values()])
    seconds, exact = np.median(rounds, 0), features[CONTESTANTS[0]]
    print(
        "| Runtime | Precision | Images a second | Against PyTorch | One at a time, ms "
        "| Against PyTorch | GFLOP/s | Error of the features |\n|---|---|---|---|---|---|---|---|"
    )
    for who, (many, one), (gain, gain_alone) in zip(
        processes, seconds, seconds[0] / seconds, strict=True
    ):
        errors = np.linalg.norm(features[who] - exact, axis=1) / np.linalg.norm(exact, axis=1)
        print(
            f"| {' | '.join(who)} | {1 / many:.1f} | {gain:.2f}× | {1000 * one:.0f} "
            f"| {gain_alone:.2f}× | {GIGAFLOPS / many:.0f} | {statistics.mean(errors):.1%} |"
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--graphs", type=Path, help="a folder to keep the peers' graphs in")
    parser.add_argument("--images", type=int, default=16, choices=range(4, 101, 4), metavar="N")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is shown")
    parser.add_argument("--threads", type=int, default=0, help="default: every core")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument(
        "--avx2",
        action="store_true",
        help="leave out all newer instructions, and ONNX Runtime, which cannot",
    )


def run(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        write_photos(folder := given.graphs or Path(temporary))
        if not all((folder / x).exists() for x in ("photos.onnx", "photos.json", "int8.onnx")):
            write_graphs(folder)
        sizes = [(folder / name).stat().st_size / 1e6 for name in ("photos.onnx", "int8.onnx")]
        print("The ONNX graph has {:.0f} MB, and in int8 {:.0f} MB.\n".format(*sizes))
        race(given, folder, sorted(folder.glob("queries/*"))[: given.images])
