import numpy as np
import pytest
from PIL import Image

from few_shot import Classifier, FewShotError
from few_shot.checkpoints import load_model
from few_shot.distill import students

COLOURS = {"red": (200, 40, 40), "green": (40, 170, 60), "blue": (40, 60, 200)}


def patch(colour, seed):
    """Noisy squares about a colour."""
    squares = np.random.default_rng([*colour, seed]).normal(colour, 30, (8, 8, 3))
    return Image.fromarray(squares.clip(0, 255).astype(np.uint8)).resize((48, 40))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """With a teacher, a pile and test images."""
    try:
        load_model(students.NETWORKS["small"])
    except FewShotError as error:
        pytest.skip(str(error))
    folder = tmp_path_factory.mktemp("distill")
    for name, colour in COLOURS.items():
        for seed in range(40):
            part = (
                f"examples/{name}/"
                if seed < 3
                else f"test/{name}/"
                if seed < 10
                else f"pile/{name}"
            )
            (file := folder / f"{part}{seed}.png").parent.mkdir(parents=True, exist_ok=True)
            patch(colour, seed).save(file)
    Classifier("proto-cifar-fs", reject=0.4).fit(folder / "examples").save(folder / "teacher")
    return folder
