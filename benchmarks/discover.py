"""How often `discover` names a cloud rightly: python benchmarks/discover.py [CLOUDS OF EACH KIND]

Its thresholds were set on seeds below 100. The seeds here start at 10,000.
"""

import sys
import time
from collections import Counter

from manifold_steer.clouds.topology import discover
from manifold_steer.signals import SHAPES, shape

if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for kind in SHAPES:
        start = time.process_time()
        found = Counter(discover(shape(kind, seed=10_000 + i)[0]).topology for i in range(count))
        each = (time.process_time() - start) / count
        right = found.pop(kind, 0)
        print(f"{kind:11}{right}/{count}  {each:.2f} s each  {dict(found) or ''}", flush=True)
