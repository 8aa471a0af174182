"""Move three real monthly series, and print tables for docs/results.md.

    python benchmarks/real_series.py [MODEL ...]

The series ship with statsmodels, and are in the public domain: CO2 at Mauna Loa (Keeling and
Whorf), the sea's surface temperature in the El Niño region (NOAA), and the euro area's turnover in
electrical equipment (Eurostat). Each is cut at four end dates, and each fit sees only what came
before the first of them. Forecasts are judged on their first two years.
"""

import argparse
import time

import numpy as np
import pandas as pd
from statsmodels.datasets import co2, elec_equip, elnino

import manifold_steer as ms
from manifold_steer.forecasting.seasons import Season

LAYERS = {
    "amazon/chronos-bolt-tiny": 2,
    "amazon/chronos-2": 8,
    "google/timesfm-2.5-200m-pytorch": 14,
}
MONTHS_CUT = (0, 7, 17, 34)
DELAYS = (1, 2, 3, 4, 5)
YEAR, JUDGED = 12, 24
STRENGTH = 1.5


def load_series():
    return {
        "CO2": co2.load_pandas().data["co2"].resample("MS").mean().to_numpy(),
        "El Niño": elnino.load_pandas().data.set_index("YEAR").to_numpy().ravel(),
        "equipment": elec_equip.load().data.iloc[:, 0].to_numpy(),
    }


def differences(moved, forecast):
    """How one of a move's forecasts differs from the unsteered one."""
    before, after = (x[:JUDGED].double().numpy() for x in (moved.before, forecast))
    old, new = Season.fit(before, YEAR), Season.fit(after, YEAR)
    rise = np.mean(after - before)
    years_between_middles = (len(moved.series) + JUDGED) / 2 / YEAR
    return {
        "delay": new.delay_from(old),
        "strength": new.amplitude / old.amplitude,
        "level": abs(rise) / moved.series.std(),
        "trend": rise / years_between_middles,
        "slope": np.mean((after - before)[YEAR:] - (after - before)[:YEAR]),
    }


def timing(model, manifolds, cuts):
    """A row for each way to delay the season, over every delay and end date."""
    cases = []
    for delay in DELAYS:
        for way, manifold in manifolds.items():
            for moved in ms.move(model, manifold, cuts, later=delay).values():
                forecasts = {way: moved.after}
                if way == "from_series":
                    forecasts["edited input"] = moved.edited
                for name, forecast in forecasts.items():
                    cases.append({"way": name, "asked": delay} | differences(moved, forecast))
    cases = pd.DataFrame(cases)
    cases["miss"] = ((cases.delay - cases.asked + YEAR / 2) % YEAR - YEAR / 2).abs()
    cases["on_time"] = cases.miss <= 0.5
    cases["as_strong"] = (cases.strength - 1).abs() <= 0.25
    cases["as_high"] = cases.level <= 0.1
    rows = {}
    for way, own in cases.groupby("way", sort=False):
        rows[way] = {
            "on time": own.on_time.sum(),
            "as strong": own.as_strong.sum(),
            "as high": own.as_high.sum(),
            "all three": (own.on_time & own.as_strong & own.as_high).sum(),
            "worst miss": f"{own.miss.max():.2f}",
            "strengths": span(own.strength),
            "worst level": f"{own.level.max():.2f}",
        }
    return rows


def sizes(model, manifolds, trends, cuts):
    """What a stronger season and a steeper trend give. The trend is a share of what was asked."""
    rows = {}
    for way, rescale in (("steered", True), ("write alone", False)):
        stronger = ms.move(
            model, manifolds["from_series"], cuts, strength=STRENGTH, rescale=rescale
        ).values()
        window = next(iter(stronger)).series
        trend = window.std() * YEAR / len(window)  # one deviation over the whole window
        steeper = ms.move(model, trends, cuts, trend=trend, rescale=rescale).values()
        for name, field in ((way, "after"), ("edited input", "edited")):
            seasons = pd.DataFrame([differences(x, getattr(x, field)) for x in stronger])
            rises = pd.DataFrame([differences(x, getattr(x, field)) for x in steeper]) / trend
            rows[name] = {
                "strength": span(seasons.strength),
                "trend": span(rises.trend),
                "slope inside the forecast": span(rises.slope),
            }
    return rows


def span(values):
    return f"{values.min():.2f} to {values.max():.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(LAYERS))
    parser.add_argument("--out", help="a .csv file for the counts, which pictures.py draws")
    arguments, counts = parser.parse_args(), {}
    for name in arguments.models:
        model = ms.wrap(name)
        layer = LAYERS.get(name, 2 * model.depth // 3)
        sines = ms.fit(model, ms.signals.factors.phase(period=YEAR), layer)
        timings, amounts = {}, {}
        for label, series in load_series().items():
            cuts = [series[: len(series) - months] for months in MONTHS_CUT]
            own = ms.fit(model, ms.Concept.from_series(cuts[-1], YEAR), layer)
            trends = ms.fit(model, ms.Concept.from_series(cuts[-1], YEAR, vary="trend"), layer)
            manifolds = {"sines": sines, "from_series": own}
            for way, row in timing(model, manifolds, cuts).items():
                timings[label, way] = counts[name, label, way] = row
            for way, row in sizes(model, manifolds, trends, cuts).items():
                amounts[label, way] = row
        print(f"\n{name}, layer {layer}. Counts are of {len(DELAYS) * len(MONTHS_CUT)} moves.")
        for table in (timings, amounts):
            print(pd.DataFrame(table).T.to_string(), end="\n\n", flush=True)
    if arguments.out:
        pd.DataFrame(counts).T.rename_axis(["model", "series", "way"]).to_csv(arguments.out)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
