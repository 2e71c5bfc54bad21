"""Node2vec's walks on KuaiRand's item graph: against the formula, and beside PecanPy."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse, stats

from allocation.embeddings.graph import click_graph
from allocation.embeddings.walks import random_walks
from benchmarks.harness import Report, peer_python
from benchmarks.recall_parts.kuairand import split

P, Q, WALKS, LENGTH = 0.5, 2.0, 2, 80
PEER = Path(__file__).resolve().parents[1] / "peers" / "pecanpy_walks.py"


def run(report: Report) -> None:
    whole = click_graph(split("judge").corpus())
    linked = np.flatnonzero(np.diff(whole.indptr))
    graph = whole[linked][:, linked]
    frequencies(report, graph)
    starts, rng = np.tile(np.arange(len(linked)), WALKS), np.random.default_rng(0)
    began = time.process_time()
    random_walks(graph, starts, LENGTH + 1, rng, P, Q)
    ours = time.process_time() - began
    theirs = pecanpy(graph)
    steps = len(starts) * LENGTH
    report.add("Node2vec, PecanPy", steps / theirs, "steps/s")
    report.add("Node2vec", steps / ours, "steps/s")
    report.add("Node2vec over PecanPy", theirs / ours, "×", at_least=5)
    report.note(
        f"Walks: {len(linked):,} nodes, {graph.nnz:,} edges, p = {P}, q = {Q}; one thread's "
        "processor time, without compiling. PecanPy is SparseOTF's compiled loop alone."
    )


def frequencies(report: Report, graph: sparse.csr_array) -> None:
    """Second steps from the busiest of 200 nodes, among which every step is seen often."""
    busiest = np.argsort(-graph.sum(axis=1))[:200]
    weights = graph[busiest][:, busiest].toarray()
    last, here = 0, int(weights[0].argmax())
    for p, q in ((P, Q), (4.0, 0.25)):
        starts, rng = np.zeros(5_000_000, np.int64), np.random.default_rng(1)
        walks = random_walks(sparse.csr_array(weights), starts, 3, rng, p, q)
        seen = np.bincount(walks[walks[:, 1] == here, 2], minlength=len(weights))
        odds = weights[here] * np.where(weights[last] > 0, 1, 1 / q)
        odds[last] = weights[here, last] / p
        chances, name = odds / odds.sum(), f"Node2vec at p = {p}, q = {q}"
        gap = abs(seen / seen.sum() - chances).max()
        fit = stats.chisquare(seen[odds > 0], seen.sum() * chances[odds > 0]).pvalue
        report.add(f"{name}, largest gap from the formula", gap, at_most=0.005)
        report.add(f"{name}, χ² p-value", fit, at_least=0.001)


def pecanpy(graph: sparse.csr_array) -> float:
    python = peer_python("pecanpy", ["pecanpy==2.0.9", "numpy<2"])
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        ids = np.arange(graph.shape[0]).astype(str)
        np.savez(file.name, IDs=ids, data=graph.data, indptr=graph.indptr, indices=graph.indices)
        command = [python, PEER, file.name, json.dumps([P, Q, WALKS, LENGTH])]
        output = subprocess.check_output(command, env=os.environ | {"NUMBA_NUM_THREADS": "1"})
    return float(output.splitlines()[-1])
