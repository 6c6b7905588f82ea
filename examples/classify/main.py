"""Prints LABEL<TAB>score<TAB>text for each line of a file, as main.cc does from C++."""

import argparse
import collections
import os
import sys
import time
from collections.abc import Iterator

import torch_deploy

from examples.classify.lines import read_lines

MAX_BATCH = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="classify", description=__doc__)
    parser.add_argument("--interpreters", type=int, default=min(4, os.cpu_count() or 1))
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--model", default="", metavar="NAME_OR_FOLDER")
    parser.add_argument("--input", default="", metavar="FILE", help="in UTF-8")
    return parser.parse_args()


def answers(
    classifier: torch_deploy.Replicated, lines: list[str], most_pending: int
) -> Iterator[tuple[str, float]]:
    """In order, while every interpreter is kept supplied with lines."""
    pending: collections.deque[torch_deploy.Future] = collections.deque()
    for line in lines:
        pending.append(classifier.submit([line]))
        if len(pending) == most_pending:
            yield pending.popleft().result()[0]
    yield from (future.result()[0] for future in pending)


def classify(options: argparse.Namespace) -> None:
    numbered = read_lines(os.fsencode(options.input))
    lines = [text for _, text in numbered]
    with torch_deploy.Pool(options.interpreters, devices=options.device) as pool:
        print(f"Loading the model into {pool.size} interpreters", file=sys.stderr)
        classifier = pool.replicate(
            "examples.classify.classifier:Classifier",
            args=(options.model, options.device),
            share="parameters",
            cuda_graphs=True,
        )
        classifier.attr("check_lines")(numbered)
        if fill := classifier.attr("fill")():
            classifier = classifier.batched(MAX_BATCH, pad=torch_deploy.Pad(fill))
        start = time.monotonic()
        results = answers(classifier, lines, 8 * MAX_BATCH * pool.size)
        for line, (label, score) in zip(lines, results, strict=True):
            sys.stdout.buffer.write(f"{label}\t{score:.6f}\t{line}\n".encode())
        print(f"Classified {len(lines)} lines in {time.monotonic() - start:.2f} s", file=sys.stderr)


def main() -> None:
    try:
        classify(parse_arguments())
    except (OSError, ValueError, torch_deploy.PoolError, torch_deploy.GuestError) as error:
        sys.exit(f"classify: {error}")
