"""The table of a sweep or of a tracked run, with a row for each score."""

import pandas as pd

_NUMBERED_LABELS = ("step", "layer")


def scores_in_long_form(table: pd.DataFrame) -> pd.DataFrame:
    """Columns of numbers become rows. The others stay, as labels."""
    scores = [name for name in table.select_dtypes("number") if name not in _NUMBERED_LABELS]
    labels = [name for name in table if name not in scores]
    rows = table.melt(labels, scores, var_name="score")
    return rows.dropna(subset="value").reset_index(drop=True)
