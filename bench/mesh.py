"""Times libigl's signed distance, on all cores, at the points that mesh.js saved in a folder, and checks its results."""

import json
import os
import sys
import time
from pathlib import Path

import igl
import numpy as np

folder, side = Path(sys.argv[1]), int(sys.argv[2])
vertices, faces, chosen, ours, box = (np.load(folder / f"{name}.npy") for name in ("vertices", "faces", "chosen", "distances", "box"))
vertices, faces = vertices.astype(np.float64), faces.astype(np.int64)
# In the grid's order, which suits a CPU's caches best.
order = np.argsort(chosen)
points = box[0] + np.stack(np.unravel_index(chosen[order], (side,) * 3), 1) * (box[1] - box[0]) / (side - 1)


def timed(some):
    start = time.perf_counter()
    distances = igl.signed_distance(some, vertices, faces, igl.SIGNED_DISTANCE_TYPE_PSEUDONORMAL)[0]
    return time.perf_counter() - start, distances


# It builds its tree at each call, so the time for one point is taken off.
building = min(timed(points[:1])[0] for _ in range(2))
busy = time.process_time()
seconds, theirs = timed(points)
cores_used = (time.process_time() - busy) / seconds
error = np.abs(theirs - ours[order]).max() / np.linalg.norm(np.ptp(vertices, axis=0))
assert error < 1e-5, f"The distances differ by {error} of the diagonal."
print(json.dumps({"queriesPerSecond": len(points) / (seconds - building), "cores": os.cpu_count(), "coresUsed": cores_used, "largestError": error}))
