"""What the live page shows, against `ms.steer` and `ms.generate`."""

from concurrent.futures import ThreadPoolExecutor

import dials
import pytest
import small
import torch
import toy

import manifold_steer as ms
from manifold_steer.cli.commands import main
from manifold_steer.explore.view import turn_html
from manifold_steer.explore.workbench import Setting, Workbench


def test_the_dial_writes_the_place_that_it_names(tiny, days):
    workbench = Workbench(tiny, {"days": lambda: days})
    assert (workbench.first_setting("days").start, workbench.first_setting("days").end) == (0, 3)
    turn = workbench.turn(Setting("days", "Rain on", start=5, end=0), stop=25)
    sunday = ms.steer(tiny, days, "Rain on", "Sunday", "Monday").probs[0, 0]
    halfway = ms.steer(tiny, days, "Rain on", "Saturday", "Monday", "linear", waypoints=3)
    assert torch.allclose(turn.sides["manifold"].probabilities, sunday, atol=1e-4)
    assert torch.allclose(turn.sides["linear"].probabilities, halfway.probs[0, 1], atol=1e-4)
    assert '"asked">Sunday<' in turn_html(turn)


@pytest.mark.parametrize("domain", ["line", "circle", "categories"])
def test_tabs_that_generate_at_once_get_the_texts_of_generate(tiny, domain):
    words = ["night", "early", "closed", "court"]
    dial = ms.fit(tiny, dials.repeating(words, values=words, domain=domain), layer=1, fluency=3)
    workbench = Workbench(tiny, {"dial": lambda: dial})
    settings = [Setting("dial", prompt, start=0, end=1) for prompt in ("Today is", "Snow on")]
    with ThreadPoolExecutor(2) as pool:
        turns = list(pool.map(lambda setting: workbench.turn(setting, stop=50), settings))
    for path, side in turns[1].sides.items():
        expected = ms.generate(tiny, dial, "Snow on", "early", 3, path, max_new_tokens=30)
        assert [text for text, _ in side.texts] == expected["text"].tolist()
    assert turn_html(turns[0]).count('class="sample"') == 6


def test_a_surface_is_drawn_with_a_dozen_of_its_answers(tiny):
    values = [f"v{index}" for index in range(16)]
    places = {value: divmod(index, 4) for index, value in enumerate(values)}
    groups = [[(f"{word} {value} is", value) for value in values] for word in ("Rain", "Snow")]
    concept = ms.Concept.from_groups(groups, values, ("line", "line"), coordinates=places)
    workbench = Workbench(tiny, {"grid": lambda: ms.fit(tiny, concept, 1, position=-1)})
    html = turn_html(workbench.turn(workbench.first_setting("grid"), stop=50))
    assert html.count('class="bar') == 2 * 13 and '"asked">v15<' in html


def test_what_the_page_cannot_show_is_refused(days):
    other = ms.wrap(small.model(seed=1), small.tokenizer())
    with pytest.raises(ValueError, match="another model"):
        Workbench(other, {"days": lambda: days}).manifold("days")
    _, concept = toy.world()
    model = ms.wrap(torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh()))
    with pytest.raises(ValueError, match="answers or texts"):
        Workbench(model, {"toy": lambda: ms.fit(model, concept, 0)}).manifold("toy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--port", "70000"], "the limit is 65,535"),
        (["gpt2", "saved.safetensors", "--layer", "3"], "already fitted"),
        (["--manifold", "missing.safetensors"], "There is no file"),
    ],
)
def test_the_command_names_a_mistake(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["explore", *arguments])
