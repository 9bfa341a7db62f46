"""The pretrained models on sets of photos, with all of a set's classes at once.

A model may have options, as in photos,precision=float32. Each meets the same episodes.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sets import (
    SETS,
    Photos,
    add_sets_flag,
    encoder_of,
    gallery_of,
    photos_of,
    picked,
    title_of,
)
from benchmarks.tables import percent, print_header, print_row, with_interval
from few_shot.embed.encoder import Encoder
from few_shot.predict.predictor import Predictor

MODELS = (
    "resnet18",
    "dinov2-small",
    "photos,names=False",
    "photos",
    "photos-v2,names=False",
    "photos-v2",
)
_BINS = 15
# Model-translated, in the order of the classes.
CHINESE = {
    "textures": "条带状纹理 斑块状纹理 编织辫状纹理 气泡纹理 凹凸不平的纹理 "
    "棋盘格纹理 蜘蛛网 裂纹 交叉线纹理 晶体",
    "birds": "沟嘴犀鹃 蓝头黑鹂 红翅黑鹂 锈色黑鹂 黄头黑鹂 刺歌雀 靛蓝彩鹀 白腹蓝彩鹀 "
    "丽彩鹀 灰嘲鸫 黄胸大鹛莺 棕胁唧鹀 加州鸬鹚 铜色牛鹂 美洲旋木雀 "
    "短嘴鸦 鱼鸦 黑嘴美洲鹃 黄嘴美洲鹃 灰头岭雀",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    add_sets_flag(parser)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--names", action="store_true", help="the last model, under other names")
    parser.add_argument("--chinese", action="store_true", help="the last model, in Chinese")


def run(given: argparse.Namespace) -> None:
    sets = {name: photos_of(name, given.data) for name in given.sets}
    if given.chinese:
        return _print_chinese(encoder_of(given.models[-1]), given.data, given.episodes)
    if given.names:
        return _print_names(encoder_of(given.models[-1]), sets, given.episodes)
    by_model = [
        [scored(encoder, photos, photos.classes, given.episodes) for photos in sets.values()]
        for encoder in map(encoder_of, given.models)
    ]
    reported = [not SETS[name].choosing for name in sets]
    for place, title in enumerate(("1 shot", "5 shots")):
        shares = np.array([[each[place][0] for each in row] for row in by_model]).swapaxes(0, 1)
        print_header(title, *(f"`{model}`" for model in given.models))
        for name, row in zip(sets, shares, strict=True):
            print_row(title_of(name), *map(with_interval, row))
        print_row("**Mean**", *percent(shares.mean((0, 2))))
        if any(reported):
            print_row("**Mean without †**", *percent(shares[reported].mean((0, 2))))
        errors = (np.mean([each[place][1] for each in row]) for row in by_model)
        print_row("Calibration error", *(f"{error:.3f}" for error in errors))


def scored(
    encoder: Encoder, photos: Photos, names: Sequence[Any], episodes: int
) -> list[tuple[np.ndarray, float]]:
    """At one shot and at five: each episode's accuracy, and the expected calibration error."""
    images, labels, results = encoder.all(photos.files), np.array(names)[photos.labels], []
    for shots in 1, 5:
        random, confidence, right = np.random.default_rng(0), [], []
        for drawn, queries in (photos.draw(random, shots) for _ in range(episodes)):
            gallery = gallery_of(encoder, picked(images, drawn), labels[drawn])
            answers = Predictor(gallery).answers(picked(images, queries))
            confidence.append([answer.probabilities.max() for answer in answers])
            right.append([answer.closest for answer in answers] == labels[queries])
        bins = np.minimum(np.ravel(confidence) * _BINS, _BINS - 1).astype(int)
        gaps = np.bincount(bins, np.ravel(confidence) - np.ravel(right))
        results.append((np.mean(right, 1), abs(gaps).sum() / len(bins)))
    return results


def _print_chinese(encoder: Encoder, data: Path, episodes: int) -> None:
    print_header("Set", "Names", "1 shot", "5 shots")
    for name, translated in CHINESE.items():
        photos = photos_of(name, data)
        numbers = [*range(len(photos.classes))]
        kinds = {"None": numbers, "Chinese": translated.split(), "English": photos.classes}
        for kind, names in kinds.items():
            shares = (each for each, _ in scored(encoder, photos, names, episodes))
            print_row(title_of(name), kind, *map(with_interval, shares))


def _print_names(encoder: Encoder, sets: dict[str, Photos], episodes: int) -> None:
    """The change in accuracy from having no names."""
    random, changes = np.random.default_rng(0), {}
    for name, photos in sets.items():
        own, numbers = photos.classes, [*map(str, range(len(photos.classes)))]
        others = [x for each in sets.values() for x in each.classes if x not in own]
        strange = random.permutation([*others, *numbers])[: len(own)]
        is_odd = np.arange(len(own)) % 2 > 0
        kinds = {
            "None": numbers,
            "Each class has another's": np.roll(own, 1),
            "All are from other sets": strange,
            "Half are from other sets": np.where(is_odd, strange, own),
            "Half are numbers": np.where(is_odd, numbers, own),
        }
        for kind, names in kinds.items():
            shares = [each.mean() for each, _ in scored(encoder, photos, names, episodes)]
            changes.setdefault(kind, {})[name] = 100 * np.array(shares)
    plain = changes.pop("None")
    print_header("Names", "1 shot, mean", "worst set", "5 shots, mean", "worst set")
    for kind, rows in changes.items():
        gains = np.transpose([row - plain[name] for name, row in rows.items()])
        print_row(kind, *(f"{x:+.1f}" for each in gains for x in (each.mean(), each.min())))
