"""A script: run a graph in Paddle Inference, as its default configuration would.

    python paddle_runner.py PROGRAM WEIGHTS OUTPUTS.npz INPUTS.npz...

It imports nothing from this package, which the new process may be unable to find.
"""

import sys

import numpy as np
from paddle import inference


def main(program: str, weights: str, outputs_file: str, *input_files: str) -> None:
    config = inference.Config(program, weights)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    outputs = []
    for input_file in input_files:
        with np.load(input_file) as feed:
            for name in predictor.get_input_names():
                predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        for name in predictor.get_output_names():
            outputs.append(predictor.get_output_handle(name).copy_to_cpu())
    np.savez(outputs_file, *outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])
