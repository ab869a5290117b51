"""The command line that the benchmarks on the standard models share."""

import argparse
from pathlib import Path

from tests.benchmarks.models import FURTHER_MODELS, LARGE_MODELS, POSTERIORDB_MODELS


def model_parser(description, seeds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--posteriordb", type=Path, required=True, help="a posteriordb checkout")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("models", nargs="*", help="by default, all but the large ones")
    return parser


def chosen_models(arguments):
    """Yield the name and the model of each one asked for."""
    for build in POSTERIORDB_MODELS + FURTHER_MODELS + LARGE_MODELS * bool(arguments.models):
        if not arguments.models or build.__name__ in arguments.models:
            needs_data = build in POSTERIORDB_MODELS
            yield build.__name__, build(arguments.posteriordb) if needs_data else build()
