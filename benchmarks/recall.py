"""Embeddings, neighbours, recall and rankers. Runs each `run(report)` in recall_parts/."""

import argparse
import importlib
from pathlib import Path

from benchmarks.harness import Report


def main() -> None:
    files = sorted(Path(__file__).with_name("recall_parts").glob("*.py"))
    # Read rather than imported, so that one part does not load the libraries of all.
    parts = [file.stem for file in files if "\ndef run(" in file.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="may be repeated")
    report = Report("Recall")
    for name in parser.parse_args().only or parts:
        importlib.import_module(f"benchmarks.recall_parts.{name}").run(report)
    report.finish()


if __name__ == "__main__":
    main()
