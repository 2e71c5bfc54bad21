"""Prints the seconds that PecanPy's compiled loop takes. Runs in PecanPy's own environment."""

import json
import sys
import time

import numpy as np
from numba_progress import ProgressBar
from pecanpy.pecanpy import SparseOTF

p, q, walks, length = json.loads(sys.argv[2])
graph = SparseOTF(p=p, q=q, workers=1)
graph.read_npz(sys.argv[1], weighted=True)
starts = np.tile(np.arange(graph.num_nodes, dtype=np.uint32), walks)
# `simulate_walks` would compile anew at each call, and then turn the walks into lists of names.
steps = graph.get_has_nbrs(), graph.get_move_forward()
with ProgressBar(total=len(starts), disable=True) as progress:
    for count in (1, len(starts)):
        began = time.process_time()
        graph._random_walks(count, length, 0, starts[:count], *steps, progress)
print(time.process_time() - began)
