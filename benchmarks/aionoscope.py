"""Set Chronos-2's geometry beside the figures that Aionoscope reports (arXiv 2607.00956).

    python benchmarks/aionoscope.py            # short series: geometry and probes
    python benchmarks/aionoscope.py --closure  # what the closure error depends on
    python benchmarks/aionoscope.py --length 8192 --steps 1024 --phase-only --dtype bfloat16

Everything is measured at our layer 5, which Aionoscope calls 6. Its probes are at their best layer,
which is our 9, and are fitted on about 4,700 series of each component.
"""

import argparse
import math
import time

import torch
from chronos.chronos2 import Chronos2Model

import manifold_steer as ms
from manifold_steer.evaluation.probes import probe_parameters
from manifold_steer.geometry.domain import Domain
from manifold_steer.signals import COMPONENTS, Process, Sweep

LAYER = 5
PUBLISHED_LENGTH = 8192
PUBLISHED_STEPS = 1024
PUBLISHED_GEOMETRY = {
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
PUBLISHED_PROBES = {
    "sine": {"sine_phase": -0.002, "sine_amplitude": -0.004, "sine_frequency_hz": 0.950},
    "spike": {"spike_time_frac": 0.996},
}


def load_lower_blocks(dtype):
    """Chronos-2 without the blocks above the layer, which cannot change its activations."""
    model = Chronos2Model.from_pretrained("amazon/chronos-2", dtype=getattr(torch, dtype))
    model.encoder.block = model.encoder.block[: LAYER + 1]
    return model


def pooled(model, series):
    return ms.features(model, series, [LAYER])[LAYER]


def show(parameter, measure, ours, published=None):
    line = f"{parameter:20}{measure:24}"
    for value in (ours, published):
        if isinstance(value, float):
            value = f"{value:.4g}"
        line += f"{'–' if value is None else value!s:>11}"
    print(line, flush=True)


def show_geometry(model, parameter, length, steps):
    sweep = Sweep(parameter, steps, length=length)
    published = PUBLISHED_GEOMETRY[parameter]
    validation = None
    if "projection_r2" in published:
        validation = (pooled(model, sweep.held_series), sweep.held_coordinates)
    points = pooled(model, sweep.series)
    scores = ms.score(
        points, sweep.coordinates, sweep.kinds, sweep.period, validation=validation, k=8
    )
    for measure, value in published.items():
        show(parameter, measure, scores[measure], value)
    show(parameter, "discover", ms.discover(points).topology)


def show_probes(model, component, length, samples):
    components = [other for other in COMPONENTS if other.name == component]
    state = Process(length, components).draw(samples)
    layers = {LAYER: pooled(model, state.render())}
    for parameter, published in PUBLISHED_PROBES[component].items():
        values = state.values[parameter]
        show(parameter, "probe R²", probe_parameters(layers, values)["score"][0], published)
        if parameter == "sine_phase":
            table = probe_parameters(layers, values, domain=Domain.of("circle", math.tau))
            show(parameter, "circular probe R²", table["score"][0])


def pooled_by_hook(model, series, forecast_patches):
    """The mean over the series' patches and the register, with any number of forecast patches."""
    means = []

    def keep_mean(block, inputs, outputs):
        means.append(outputs[0][0, :-forecast_patches].double().mean(0))

    with torch.no_grad(), model.encoder.block[LAYER].register_forward_hook(keep_mean):
        for row in series:
            model(context=row[None], num_output_patches=forecast_patches)
    return torch.stack(means)


def show_closure():
    """The closure error compares the circle's closing step with its median step.

    So a few of the steps are enough: the closing one, and fifteen more spread round the circle.
    """
    series = Sweep("sine_phase", PUBLISHED_STEPS, length=PUBLISHED_LENGTH).series
    ends = torch.arange(0, PUBLISHED_STEPS, PUBLISHED_STEPS // 16)
    print("dtype     forecast patches  closing step  median step  closure error")
    for dtype, forecast_patches in [("float32", 1), ("float32", 4), ("bfloat16", 1)]:
        model = load_lower_blocks(dtype)
        before = pooled_by_hook(model, series[ends - 1], forecast_patches)
        after = pooled_by_hook(model, series[ends], forecast_patches)
        steps = (after - before).norm(dim=1)
        closing, median = steps[0], steps.quantile(0.5)
        error = abs(closing / median - 1)
        print(f"{dtype:10}{forecast_patches:16}{closing:14.2e}{median:13.2e}{error:15.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=128, help="along each sweep")
    parser.add_argument("--samples", type=int, default=384, help="of each probed component")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--phase-only", action="store_true")
    parser.add_argument("--closure", action="store_true")
    options = parser.parse_args()

    if options.closure:
        show_closure()
    else:
        model = load_lower_blocks(options.dtype)
        show("parameter", "measure", "ours", "published")
        show_geometry(model, "sine_phase", options.length, options.steps)
        if not options.phase_only:
            show_geometry(model, "sine_amplitude", options.length, options.steps)
            for component in PUBLISHED_PROBES:
                show_probes(model, component, options.length, options.samples)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
