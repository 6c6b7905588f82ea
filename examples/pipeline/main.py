"""Searches recordings by meaning. Prints SCORE<TAB>file<TAB>second<TAB>text, the best first."""

import argparse
import os
import sys

import torch_deploy


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pipeline", description=__doc__)
    parser.add_argument("query")
    parser.add_argument("recordings", nargs="+", metavar="FILE", help="WAV, with 16-bit samples")
    parser.add_argument("--transcribers", type=int, default=2, help="how many interpreters")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--speech-model", default="openai/whisper-tiny")
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    if options.transcribers < 1:
        parser.error("--transcribers must be at least 1")
    return options


def search(options: argparse.Namespace) -> None:
    # `bazel run` starts a program in another folder than the user's.
    folder = os.environ.get("BUILD_WORKING_DIRECTORY", os.getcwd())
    paths = [os.path.join(folder, name) for name in options.recordings]
    size = 1 + options.transcribers
    with torch_deploy.Pool(size, devices=options.device, inference_mode=True) as pool:
        embedder = pool.replicate(
            "examples.pipeline.embedder:Embedder", args=(options.text_model,), interpreters=[0]
        )
        embed = embedder.batched(32)
        transcriber = pool.replicate(
            "examples.pipeline.transcriber:Transcriber",
            args=(options.speech_model, embed.client()),
            interpreters=list(range(1, size)),
        )
        transcripts = transcriber.map(paths)
        # A query goes ahead of the passages that wait for the embedder.
        (wanted,) = embed.with_options(priority=1)([options.query])
        found = [
            (sum(a * b for a, b in zip(wanted, vector, strict=True)), name, start, text)
            for name, passages in zip(options.recordings, transcripts, strict=True)
            for start, text, vector in passages
        ]
        stats = embedder.stats()
    for score, name, start, text in sorted(found, reverse=True):
        print(f"{score:.6f}\t{name}\t{start:.2f}\t{text}")
    print(f"Embedded {stats.calls} texts in {stats.batch_sizes.count} batches", file=sys.stderr)


if __name__ == "__main__":
    try:
        search(parse_arguments())
    except (OSError, ValueError, torch_deploy.PoolError, torch_deploy.GuestError) as error:
        sys.exit(f"pipeline: {error}")
