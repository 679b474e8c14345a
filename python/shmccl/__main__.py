"""Compiles the adapter for the installed PyTorch ahead of its first use, and prints where it is."""

import argparse
import sys

from shmccl import compiler

argparse.ArgumentParser(prog="python -m shmccl", description=__doc__).parse_args()
try:
    compiler.load_adapter()
    print(compiler.adapter_path())
except compiler.BuildError as error:
    sys.exit(str(error))
