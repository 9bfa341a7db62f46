"""Label images with an exported Paddle graph. It needs only `pip install paddlepaddle pillow`.

    few-shot export MODEL --support examples/ --format paddle --out classifier
    python deploy_paddle_inference.py classifier a.png b.jpg

Keep deploy_onnxruntime.py beside this file: preparing images is the same for both runtimes.
"""

import json
from pathlib import Path

import numpy as np
from deploy_onnxruntime import Run, main
from paddle import inference


def open_graph(name: str) -> tuple[Run, dict]:
    """A function that runs the graph, and the graph's card."""
    name = name.removesuffix(".json")
    card = json.loads(Path(f"{name}.card.json").read_bytes())
    config = inference.Config(f"{name}.json", f"{name}.pdiparams")
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        for input_name, array in inputs.items():
            predictor.get_input_handle(input_name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(each).copy_to_cpu() for each in card["outputs"]]

    return run, card


if __name__ == "__main__":
    main(open_graph, __doc__)
