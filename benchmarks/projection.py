"""Holds `projected_peak` against the recorded peak at four times the batch, on the fixtures."""

from pathlib import Path

import profan

FIXTURES = Path(__file__).parents[1] / "tests/fixtures/batch"

for model, size in (("mlp", 1024), ("cnn", 16), ("attention", 16)):
    projected = profan.load(FIXTURES / f"{model}-{size}").projected_peak(4 * size)["projected_peak_bytes"][0]
    recorded = profan.load(FIXTURES / f"{model}-{4 * size}").allocators()["peak_bytes"][0]
    print(f"| {model} | {size} to {4 * size} | {projected:,} B | {recorded:,} B | {projected / recorded - 1:+.1%} |")
