"""Make the season in a forecast of the CO2 at Mauna Loa come two months later, and stronger.

Needs statsmodels, which ships the data. They are in the public domain: C. D. Keeling and
T. P. Whorf (2004), "Atmospheric CO2 concentrations derived from flask air samples at sites in the
SIO network", Carbon Dioxide Information Analysis Center, Oak Ridge National Laboratory.
"""

from statsmodels.datasets import co2

import manifold_steer as ms

model = "amazon/chronos-2"
monthly = co2.load_pandas().data["co2"].resample("MS").mean()

seasons = ms.fit(model, ms.Concept.from_series(monthly), layer=8)
moved = ms.move(model, seasons, monthly, later="2 months", strength=1.5)
print(moved)

medians = moved.to_frame().query("quantile == 0.5 and step < 12")
for name, year in medians.groupby("forecast", sort=False):
    peak = year.loc[year["value"].idxmax()]
    print(f"{name}: peaks in {peak['date']:%B %Y}, at {peak['value']:.1f} ppm")
print(f"Wrote {moved.save('forecast_co2.html')}")
