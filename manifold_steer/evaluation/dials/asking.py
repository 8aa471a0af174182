"""The other usual practice: asking for the value in the prompt."""

from manifold_steer.concepts.texts import Text
from manifold_steer.evaluation.dials.bench import Bench
from manifold_steer.evaluation.dials.scores import Row
from manifold_steer.manifolds.dials.judges import nodes_of
from manifold_steer.manifolds.dials.prompts import last_words
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.task import spell

_EXAMPLES = 2
_EXAMPLE_CHARACTERS = 70  # Examples of about this length are chosen.
_MOST_CHARACTERS = 300


def asking_row(bench: Bench) -> Row:
    manifold = bench.binding.manifold
    asked = []
    for node in range(len(manifold.space.values)):
        words = request(manifold, node)
        asked.append([_preceded(prompt, words) for prompt in bench.prompts])
    return bench.prompted("no write: the prompt asks for the value", asked)


def request(manifold: Manifold, node: int) -> str:
    """The concept's own instruction for a value, or else the value's name and some examples.

    A model that is not tuned to follow instructions still follows examples.
    """
    assert manifold.dial is not None
    space, dial = manifold.space, manifold.dial
    value = space.values[node]
    if value in dial.instructions:
        return dial.instructions[value]

    words = f"Write in this way. {manifold.name.capitalize()}: {spell(value)}"
    if space.domain.kinds == ("line",) and not space.categorical:
        lowest = space.values[int(space.coordinates.argmin())]
        highest = space.values[int(space.coordinates.argmax())]
        words += f", on a scale from {spell(lowest)} to {spell(highest)}"
    nodes = nodes_of(dial.examples, space).tolist()
    texts = [
        last_words(text) for (text, _), n in zip(dial.examples, nodes, strict=True) if n == node
    ]
    texts.sort(key=lambda text: abs(len(text) - _EXAMPLE_CHARACTERS))
    examples = [text[:_MOST_CHARACTERS] for text in texts[:_EXAMPLES]]
    return "\n".join([f"{words}. Examples:" if examples else f"{words}.", *examples])


def _preceded(prompt: Text, words: str) -> Text:
    """In a chat, the words join the first message, since some templates take no system role."""
    if isinstance(prompt, str):
        return f"{words}\n{prompt}"
    first, *rest = prompt
    return [first | {"content": f"{words}\n\n{first['content']}"}, *rest]
