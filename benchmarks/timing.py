"""What the benchmarks share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def report(work: str, ours: float, theirs: float, target: float, unit: str = "s") -> None:
    verdict = "ok" if ours / theirs <= target else "MISSED"
    print(
        f"{work:<48}{ours:8.2f} {unit} /{theirs:8.2f} {unit} ={ours / theirs:6.2f}x, at most {target}x: {verdict}",
        flush=True,
    )
