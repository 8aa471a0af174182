"""Real checkpoints, by name. The examples cover T5 and DINOv2."""

import numpy as np
import pytest

import manifold_steer as ms

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "layer"),
    [("distilbert/distilbert-base-uncased", 5), ("google-bert/bert-base-uncased", 11)],
)
def test_months_stay_on_track_on_unseen_templates_and_the_chord_does_not(model, layer):
    months = ms.fit(model, ms.concepts.months(), layer=layer)
    result = ms.compare(
        model, months, paths=["manifold", "linear"], pairs=8, waypoints=9, prompts=10
    )
    assert result.table.loc["manifold", "on_track"] >= 0.9
    assert result.table.loc["linear", "on_track"] < 0.8


def test_whispers_encoder_is_scanned_for_pitch():
    def note(hertz, seconds):
        return 0.3 * np.sin(2 * np.pi * hertz * np.arange(int(16000 * seconds)) / 16000)

    pitches = [220, 330, 440]
    groups = [[(note(hertz, seconds), hertz) for hertz in pitches] for seconds in (1, 1.5)]
    concept = ms.Concept.from_groups(groups, pitches, held_out=[])
    found = ms.scan("openai/whisper-tiny", concept, layers=[2])
    assert found.table.loc[2, "verdict"] == "writable"
