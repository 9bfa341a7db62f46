"""The episodes that the reference's own step functions ran in float64, and their results."""

import numpy as np

# Each recording's checkpoint, method and options.
RECORDINGS = {
    "proto_l2": ("proto_l2.pth", "proto", {"distance": "l2"}),
    "matching_l2": ("matching_l2.pth", "matching", {"distance": "l2", "fce": False}),
    "matching_cosine_fce": (
        "matching_cosine_fce.pth",
        "matching",
        {"distance": "cosine", "fce": True},
    ),
    "maml_order1": ("maml_init.pth", "maml", {"order": 1}),
    "maml_order2": ("maml_init.pth", "maml", {"order": 2}),
}


class Recording:
    def __init__(self, shared, name):
        checkpoint, self.method, options = RECORDINGS[name]
        self.checkpoint = shared / "reference" / "checkpoints" / checkpoint
        with np.load(shared / "reference" / "recorded" / f"{name}.npz") as file:
            self.arrays = dict(file)
        self.images = self.arrays["x"] / 255
        self.n, self.k, self.q = (int(self.arrays[key]) for key in ("n_shot", "k_way", "q_queries"))
        inner = [key for key in ("inner_train_steps", "inner_lr") if key in self.arrays]
        self.options = options | {key: self.arrays[key].item() for key in inner}
        self.modes = ["eval", "train"] if "eval_loss" in self.arrays else ["train"]

    def group(self, prefix):
        keys = [key for key in self.arrays if key.startswith(prefix)]
        return {key.removeprefix(prefix): self.arrays[key] for key in keys}

    def answer_errors(self, mode, loss, probabilities):
        assert probabilities.shape == self.arrays[f"{mode}_probs"].shape
        return {
            f"{mode} loss": abs(loss - self.arrays[f"{mode}_loss"].item()),
            f"{mode} probabilities": np.abs(probabilities - self.arrays[f"{mode}_probs"]).max(),
        }

    def step_errors(self, gradients, weights):
        """Both are in PyTorch's layout. MAML's running statistics were not recorded."""
        assert gradients.keys() == self.group("grad/").keys()
        errors = {"gradients": _relative_error(gradients, self.group("grad/"))}
        if statistics := self.group("after/"):
            errors["running statistics"] = _relative_error(weights, statistics)
        return errors


def _relative_error(found, wanted):
    """Against the largest entry of all, since a bias before BatchNorm has no true gradient."""
    error = np.max([np.abs(found[name] - array).max() for name, array in wanted.items()])
    return error / max(np.abs(array).max() for array in wanted.values())
