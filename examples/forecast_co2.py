"""Move the seasons in a forecast of the CO2 at Mauna Loa by a quarter of a year.

Needs statsmodels, which ships the data. They are in the public domain: C. D. Keeling and
T. P. Whorf (2004), "Atmospheric CO2 concentrations derived from flask air samples at sites in the
SIO network", Carbon Dioxide Information Analysis Center, Oak Ridge National Laboratory.
"""

import math

from statsmodels.datasets import co2

import manifold_steer as ms

YEAR = 365.25 / 7  # in weekly samples
series = co2.load_pandas().data["co2"][:"1966"]  # with the long gap of 1964

model = "amazon/chronos-2"
seasons = ms.fit(model, ms.signals.factors.phase(period=YEAR), layer=6)
moved = ms.move(model, seasons, series, by=math.tau / 4)
print(moved)

for name, forecast in (("unsteered", moved.before), ("steered", moved.after)):
    year = forecast[:52]
    print(f"{name}: peak in week {int(year.argmax()) + 1} of 1967, mean {year.mean():.1f} ppm")
print(f"Wrote {moved.save('forecast_co2.html')}")
