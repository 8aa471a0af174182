"""Chronos-2 at layer 5, which Aionoscope calls 6, beside its figures (arXiv 2607.00956).

python benchmarks/aionoscope.py [--length N] [--steps N] [--samples N] [--phase-only]

The published sizes are --length 8192 --steps 1024, and about 4,700 samples of each component. Its
probes are at their best layer, which is our 9.
"""

import argparse
import math
import time

import manifold_steer as ms
from manifold_steer.evaluation.probes import probe_parameters
from manifold_steer.geometry.domain import Domain
from manifold_steer.signals import COMPONENTS, Process, Sweep

LAYER = 5
GEOMETRY = {
    "sine_phase": {
        "circular_order_score": 0.995,
        "cycle_closure_error": 0.064,
        "trustworthiness": 1.0,
    },
    "sine_amplitude": {
        "collapsed": None,
        "relative_spread": None,
        "trustworthiness": 0.616,
        "projection_r2": -0.108,
    },
}
PROBES = {
    "sine": {"sine_phase": -0.002, "sine_amplitude": -0.004, "sine_frequency_hz": 0.950},
    "spike": {"spike_time_frac": 0.996},
}


def show(parameter, measure, ours, published=None):
    cells = (
        f"{x:.4g}" if isinstance(x, float) else "–" if x is None else x for x in (ours, published)
    )
    print(f"{parameter:20}{measure:24}", *(f"{x!s:>10}" for x in cells), flush=True)


def geometry(pooled, parameter, length, steps):
    sweep, published = Sweep(parameter, steps, length=length), GEOMETRY[parameter]
    validated = "projection_r2" in published
    held = (pooled(sweep.held_series), sweep.held_coordinates) if validated else None
    points = pooled(sweep.series)
    scores = ms.score(points, sweep.coordinates, sweep.kinds, sweep.period, validation=held, k=8)
    for key, value in published.items():
        show(parameter, key, scores[key], value)
    show(parameter, "discover", ms.discover(points).topology)


def probes(pooled, component, length, samples):
    state = Process(length, [c for c in COMPONENTS if c.name == component]).draw(samples)
    layers = {LAYER: pooled(state.render())}
    for parameter, published in PROBES[component].items():
        values = state.values[parameter]
        show(parameter, "probe R²", probe_parameters(layers, values)["score"][0], published)
        if parameter == "sine_phase":
            table = probe_parameters(layers, values, domain=Domain.of("circle", math.tau))
            show(parameter, "circular probe R²", table["score"][0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=128, help="along each sweep")
    parser.add_argument("--samples", type=int, default=384, help="of each probed component")
    parser.add_argument("--phase-only", action="store_true")
    args = parser.parse_args()
    model = ms.wrap("amazon/chronos-2")

    def pooled(series):
        return ms.features(model, series, [LAYER])[LAYER]

    print(vars(args))
    show("parameter", "measure", "ours", "published")
    geometry(pooled, "sine_phase", args.length, args.steps)
    if not args.phase_only:
        geometry(pooled, "sine_amplitude", args.length, args.steps)
        for component in PROBES:
            probes(pooled, component, args.length, args.samples)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
