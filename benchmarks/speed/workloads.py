"""The work that is timed."""

from typing import NamedTuple

WIDTH = 64
STUDENT = "hf:timm/mobilenetv3_small_100.lamb_in1k"
EMBEDDING_BATCH = 256
# Each convolution's outputs, and how often the image has been halved before it.
CONVOLUTIONS = {
    "conv4": [(WIDTH, halvings) for halvings in (0, 1, 2, 3)],
    "conv4-fine": [(WIDTH, halvings) for halvings in (0, 1, 2, 2)],
    "resnet9": [(32, 0), (64, 1), (64, 2), (64, 2), (192, 2), (192, 3), (192, 3), (128, 3)],
}


class Workload(NamedTuple):
    title: str
    method: str  # or "embed", for which `ways` counts the images
    ways: int
    queries: int = 0
    tasks: int = 1
    order: int = 1
    fce: bool = False
    channels: int = 1
    size: int = 28
    backbone: str = "conv4"

    @property
    def images(self) -> int:
        """In one step. Every episode has one shot."""
        return self.tasks * self.ways * (1 + self.queries)

    @property
    def gigaflops(self) -> float:
        """Of one step's convolutions, counted as if each were a plain matrix product."""
        if self.backbone == STUDENT:  # 56 million multiplications at 224×224
            return 6 * 0.056 * (self.size / 224) ** 2 * self.images
        layers = CONVOLUTIONS[self.backbone]
        inputs = [self.channels, *(outputs for outputs, _ in layers)]
        first, *rest = (
            18 * before * outputs * (self.size >> halvings) ** 2
            for before, (outputs, halvings) in zip(inputs, layers, strict=False)
        )
        later = sum(rest)
        if self.method == "relation":  # One for each image, and a smaller one for each pair.
            later += 18 * WIDTH**2 * ((self.size // 4) ** 2 + self.ways * (self.size // 8) ** 2)
        if self.method == "embed":
            return self.images * (first + later) / 1e9
        both_ways = 2 * first + 3 * later  # The images themselves need no gradient.
        again = 2 * self.tasks * self.ways if self.order == 2 else 0
        return (self.images + again) * both_ways / 1e9


WORKLOADS = {
    "proto": Workload("ProtoNet, 60-way", "proto", 60, 5),
    "maml1": Workload("MAML, 32 tasks, first order", "maml", 5, 1, tasks=32),
    "maml2": Workload("MAML, 32 tasks, second order", "maml", 5, 1, tasks=32, order=2),
    "matching": Workload("MatchingNet, 5-way", "matching", 5, 15),
    "fce": Workload("MatchingNet with FCE", "matching", 5, 15, fce=True),
    "colour": Workload("ProtoNet, 84×84 colour", "proto", 20, 5, channels=3, size=84),
    "drawings": Workload(
        "ResNet-9 of `drawings`, 20-way", "proto", 20, 5, size=32, backbone="resnet9"
    ),
    "relation": Workload("RelationNet, 5-way", "relation", 5, 10, backbone="conv4-fine"),
    "r2d2": Workload("R2D2, 60-way", "r2d2", 60, 5),
    "student": Workload(
        "MobileNetV3-small, 24 photos", "proto", 4, 5, channels=3, size=128, backbone=STUDENT
    ),
    "embed": Workload("Embedding 10,000 images", "embed", 10_000),
}
