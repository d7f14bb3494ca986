"""Compiles the scorer's loops, and puts the shipped models into the package. The rest is in pyproject.toml."""

import sys

from setuptools import Extension, find_packages, setup

# No flag names a CPU, so a wheel runs on any machine of its platform. Fusing a multiply with an add would round
# differently from NumPy, and from one CPU to the next. MSVC does not fuse by default.
# At -O3, GCC jams two steps of a tree into one loop and no longer vectorizes it, which takes 25 times as long.
FLAGS = "-O2 -ftree-vectorize -g0 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd"

loops = Extension(
    "predictor.model.loops",
    ["predictor/model/loops.pyx"],
    depends=["predictor/model/vectors.h"],
    extra_compile_args=[] if sys.platform == "win32" else FLAGS.split(),
    optional=True,  # without a C compiler, NumPy does the same work
)
setup(
    ext_modules=[loops],
    packages=[*find_packages(include=["predictor*"]), "predictor.models"],
    package_dir={"predictor": "predictor", "predictor.models": "models"},
    package_data={
        "": ["py.typed", "*.md", "*.json", "*.jinja", "*.toml", "tables/*.toml", "*/*.model", "startup/*.py"]
    },
    include_package_data=False,
)
