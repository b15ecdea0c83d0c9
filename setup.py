"""Installs the repository's root as the one package `ctsde`."""

from setuptools import find_packages, setup

SUBPACKAGES = find_packages(exclude=["tests*", "benchmarks*", "examples*", "build*"])

setup(
    package_dir={"ctsde": "."},
    packages=["ctsde", *(f"ctsde.{name}" for name in SUBPACKAGES)],
    package_data={
        "ctsde": ["py.typed"],
        "ctsde.models": ["bundled/*"],
        "ctsde.report": ["templates/*"],
    },
)
