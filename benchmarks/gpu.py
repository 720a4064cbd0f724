"""A cut ResNet-50 on a GPU, beside the bare head and peers that serve the whole model: `make gpu`."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import photos

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cut", nargs=2, type=Path, required=True, metavar=("RELEASE", "PHOTOS.zip"))
    parser.add_argument("--device", default="cuda:0", help="cpu checks the benchmark itself")
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--only", nargs="+", default=["cutlayer", *photos.PEERS])
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    with tempfile.TemporaryDirectory() as folder:
        race = photos.PhotoRace(Path(folder), *options.cut, options.seconds, options.device)
        race.round(options.only)
        race.report()
