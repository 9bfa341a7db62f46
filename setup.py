"""For tools that expect a setup.py. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
