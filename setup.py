"""The list of packages, which puts pretrained/ inside few_shot. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["few_shot*"]), "few_shot.pretrained"],
    package_dir={"few_shot.pretrained": "pretrained"},
)
