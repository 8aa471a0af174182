"""Labelled examples of one concept."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from manifold_steer.concepts import texts as text_forms
from manifold_steer.concepts.provided import Provided
from manifold_steer.concepts.sampling import groups_to_hold_out, numbered
from manifold_steer.concepts.space import Space, as_coordinates
from manifold_steer.concepts.texts import Text, Writer
from manifold_steer.concepts.values import Example, Position, Value, is_numeric, plain
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.domain import Domain, Period, axis_kinds

if TYPE_CHECKING:
    from manifold_steer.concepts.reading.contents import Contents
    from manifold_steer.forecasting import windows

Kind = Literal["prompts", "texts"]

_HELD_OUT_SHARE = 0.2


@cpu_by_default
class Concept:
    """Inputs, each labelled with its right value, and the shape on which the values lie.

    Call this directly when the value is what the model should output next. For a quality of whole
    texts, such as their tone, use `Concept.from_texts`. For a file, use `Concept.read`.

    Args:
        examples: `(input, value)` pairs. An input is text, token ids or a tensor.
        values: the discrete values in order. Without it, the values are continuous numbers.
        domain: "line", "circle", or a tuple of those with one for each axis. A concept of texts
            may also be of "categories", which have no order.
        period: the length of each circle. With `values`, the default is one step more than the
            distance from the first value to the last.
        coordinates: each value's place. It is needed when the domain has several axes.
        groups: each example's template or walk. Examples of one group are not independent, so
            the statistics count them together.
        held_out: further pairs, which `fit` never sees and `compare` scores.
        held_out_groups: the group of each held-out pair.
        name: what results and pages call the concept.
        axes: a name for each axis of the domain.
        answers: the words that are right at each value, where these are not the value itself.
        position: the tokens at which `fit` reads by default.
        bins: how many bins `fit` sorts continuous values into by default, on each axis.
        about: JSON-like facts that a readout needs. They are saved with the manifold.
        kind: "prompts" if the value is the output that an input calls for, and "texts" if it is
            a quality of the input itself.
        instructions: for a concept of texts, the words that ask a model for each value.

    Example:
        >>> sizes = ["small", "medium", "large"]
        >>> ms.Concept([(f"Size: {size}. I repeat:", size) for size in sizes], sizes)
        Concept('concept', line, 3 examples, 0 held out)
    """

    if TYPE_CHECKING:
        from_series = staticmethod(windows.from_series)
    else:
        from_series = Provided()

    def __init__(
        self,
        examples: Iterable[Example],
        values: Iterable[Value] | None = None,
        domain: str | Sequence[str] = "line",
        period: Period = None,
        coordinates: Mapping[Any, Any] | None = None,
        *,
        groups: Iterable[Hashable] | None = None,
        held_out: Iterable[Example] = (),
        held_out_groups: Iterable[Hashable] | None = None,
        name: str = "concept",
        axes: Sequence[str] = (),
        answers: Mapping[Any, Sequence[str]] | None = None,
        position: Position = None,
        bins: int | Sequence[int] | None = None,
        about: Mapping[str, Any] | None = None,
        kind: Kind = "prompts",
        instructions: Mapping[Any, str] | None = None,
    ) -> None:
        if kind not in ("prompts", "texts"):
            raise ValueError(f'kind is "prompts" or "texts", not {kind!r}.')
        if domain == "categories" and kind != "texts":
            raise ValueError('domain="categories" is for a concept of texts: see from_texts.')
        self.name = name
        self.kind = kind
        self.axes = tuple(axes)
        self.answers = answers
        self.instructions = dict(instructions or {})
        self.position = position
        self.bins = bins
        self.about = dict(about or {})

        self.examples = _checked_examples(examples)
        if not self.examples:
            raise ValueError("A concept needs examples.")
        self.held_out = _checked_examples(held_out)
        self.groups = _group_numbers(groups, len(self.examples))
        self.held_out_groups = _group_numbers(held_out_groups, len(self.held_out))

        self._space = _discrete_space(values, domain, period, coordinates)
        if self._space is None:
            self._check_continuous_labels(len(axis_kinds(domain)))
            self.domain = Domain.of(domain, period)
        else:
            self._check_discrete_labels(self._space)
            self.domain = self._space.domain
        if self.axes and len(self.axes) != self.domain.ndim:
            raise ValueError(f"The domain has {self.domain.ndim} axes, but {self.axes} are named.")

    def _check_continuous_labels(self, axes: int) -> None:
        labels = [value for _, value in self.examples + self.held_out]
        for label in labels:
            if not is_numeric(label):
                raise ValueError(f"{label!r} is not a number, so list the `values` in order.")
        as_coordinates(labels, axes)

    def _check_discrete_labels(self, space: Space) -> None:
        for _, label in self.examples + self.held_out:
            if label not in space.index:
                raise space.unknown(label)
        fitted = {label for _, label in self.examples}
        for value in space.values:
            if value not in fitted:
                raise ValueError(f"The value {value!r} has no examples to fit.")
            if self.answers and not self.answers.get(value):
                raise ValueError(f"The value {value!r} has no answers.")

    @classmethod
    def from_groups(
        cls,
        groups: Sequence[Sequence[Example]],
        values: Iterable[Value] | None = None,
        domain: str | Sequence[str] = "line",
        period: Period = None,
        coordinates: Mapping[Any, Any] | None = None,
        *,
        name: str = "concept",
        axes: Sequence[str] = (),
        answers: Mapping[Any, Sequence[str]] | None = None,
        position: Position = None,
        bins: int | Sequence[int] | None = None,
        about: Mapping[str, Any] | None = None,
        held_out: Iterable[int] | None = None,
    ) -> "Concept":
        """A concept from examples that are listed by template, with some templates held out.

        Args:
            groups: for each template or walk, its `(input, value)` pairs.
            values, domain, period, coordinates, name, axes, answers, position, bins, about: as
                for `Concept`.
            held_out: the indices of the groups to hold out. By default every fourth is, unless
                that would leave a listed value with no example to fit.

        Returns:
            The concept.

        Example:
            >>> sizes = ["small", "medium", "large"]
            >>> templates = ["Size: {}. I repeat:", "It was {}, really very"]
            >>> groups = [[(t.format(size), size) for size in sizes] for t in templates]
            >>> ms.Concept.from_groups(groups, sizes)
            Concept('concept', line, 3 examples, 3 held out)
        """
        if held_out is None:
            labels = [{plain(value) for _, value in group} for group in groups]
            held_out = groups_to_hold_out(labels, continuous=values is None and not coordinates)
        unseen = sorted(set(held_out))
        if not set(unseen) <= set(range(len(groups))):
            raise ValueError(f"held_out lists groups by their index, from 0 to {len(groups) - 1}.")
        fitted = sorted(set(range(len(groups))) - set(unseen))
        return cls(
            [example for i in fitted for example in groups[i]],
            values,
            domain,
            period,
            coordinates,
            groups=[i for i in fitted for _ in groups[i]],
            held_out=[example for i in unseen for example in groups[i]],
            held_out_groups=[i for i in unseen for _ in groups[i]],
            name=name,
            axes=axes,
            answers=answers,
            position=position,
            bins=bins,
            about=about,
        )

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[Text],
        labels: Iterable[Value],
        values: Iterable[Value] | None = None,
        domain: str | Sequence[str] = "line",
        period: Period = None,
        coordinates: Mapping[Any, Any] | None = None,
        *,
        held_out: float | Iterable[bool] = _HELD_OUT_SHARE,
        groups: Iterable[Hashable] | None = None,
        seed: int = 0,
        name: str = "concept",
        axes: Sequence[str] = (),
        bins: int | Sequence[int] | None = None,
        instructions: Mapping[Any, str] | None = None,
        topical: bool = False,
    ) -> "Concept":
        """A concept that whole texts show, such as sentiment, formality or reading level.

        Args:
            texts: strings, or chats as lists of messages with a "role" and "content".
            labels: each text's value: a word, a number, or a tuple of numbers on a plane.
            values: the values in order. Numbers need none: up to 24 distinct ones are levels,
                and more are continuous ratings, which are sorted into bins.
            domain: "line", "circle", or "categories" for values with no order. Coordinates or
                labels with two numbers each make a plane.
            period: the length of a circle.
            coordinates: each value's place, such as `{"calm": (1, -1), ...}`.
            held_out: the share of each value's texts that `fit` never sees, or True or False
                for each text. A text that is also in the fit is never among the held-out ones.
            groups: for each text, what it has in common with others, such as its author or its
                question. A group is held out whole.
            seed: of the choice of held-out texts.
            name: what results and pages call the concept.
            axes: a name for each axis of a plane.
            bins: for continuous ratings, how many on each axis. By default 3 to 10.
            instructions: the words that ask a model for each value.
            topical: whether the values are things to write about, such as seasons, and not ways
                to write. `tune` then also leads a text towards the subject that they share.

        Returns:
            A concept whose `kind` is "texts".

        Example:
            >>> reviews = ["Dreadful.", "A waste.", "Fine.", "So-so.", "Superb!", "I loved it."]
            >>> ms.Concept.from_texts(reviews, [1, 1, 3, 3, 5, 5], name="stars")
            Concept('stars', line, 3 texts, 3 held out)
        """
        examples = text_forms.labelled_texts(texts, labels)
        ratings = [label for _, label in examples]
        if values is None and coordinates is None and bins is None:
            values = text_forms.implied_values(ratings, categories=domain == "categories")
        continuous = values is None and coordinates is None
        some_place = plain(next(iter(coordinates.values()))) if coordinates else ratings[0]
        if domain == "line" and isinstance(some_place, tuple):
            domain = ("line",) * len(some_place)

        keys = [text_forms.text_key(text) for text, _ in examples]
        group_of = numbered(keys) if groups is None else _group_numbers(groups, len(examples))
        is_held_out = text_forms.held_out_texts(held_out, ratings, group_of, seed, continuous)
        fitted = [i for i in range(len(examples)) if not is_held_out[i]]
        seen = {keys[i] for i in fitted}
        unseen = [i for i in range(len(examples)) if keys[i] not in seen]
        if continuous and bins is None:
            bins = text_forms.default_bins(len(fitted), len(axis_kinds(domain)))
        return cls(
            [examples[i] for i in fitted],
            values,
            domain,
            period,
            coordinates,
            groups=[group_of[i] for i in fitted],
            held_out=[examples[i] for i in unseen],
            held_out_groups=[group_of[i] for i in unseen],
            name=name,
            axes=axes,
            bins=bins,
            about={"topical": bool(topical)},
            kind="texts",
            instructions=instructions,
        )

    @classmethod
    def from_pairs(
        cls,
        pairs: Iterable[Any],
        *,
        held_out: float = _HELD_OUT_SHARE,
        seed: int = 0,
        name: str = "concept",
    ) -> "Concept":
        """A concept of texts from contrastive pairs, with "negative" at -1 and "positive" at 1.

        Args:
            pairs: each is `(positive, negative)`, or an object or dict with the fields
                `positive` and `negative` (repeng), `positive_str` and `negative_str`
                (steering-vectors), `answer_matching_behavior` and
                `answer_not_matching_behavior` (CAA), or `chosen` and `rejected`. If it also has
                a `question` or `prompt`, its two texts are replies to that in a chat.
            held_out: the share of the pairs that `fit` never sees.
            seed: of the choice of held-out pairs.
            name: what results and pages call the concept.

        Returns:
            A concept whose `kind` is "texts".

        Example:
            >>> ms.Concept.from_pairs([("I love it.", "I hate it."), ("Great!", "Awful!")])
            Concept('concept', line, 2 texts, 2 held out)
        """
        sides = [text_forms.pair_sides(pair) for pair in pairs]
        return cls.from_texts(
            [text for pair in sides for text in pair],
            ["positive", "negative"] * len(sides),
            coordinates=text_forms.PAIR_VALUES,
            groups=[i for i, pair in enumerate(sides) for _ in pair],
            held_out=held_out,
            seed=seed,
            name=name,
        )

    @classmethod
    def from_system_prompts(
        cls,
        system_prompts: Mapping[Any, str],
        questions: Iterable[str],
        writer: Writer,
        *,
        domain: str | Sequence[str] = "line",
        period: Period = None,
        coordinates: Mapping[Any, Any] | None = None,
        held_out: float = _HELD_OUT_SHARE,
        seed: int = 0,
        name: str = "concept",
    ) -> "Concept":
        """A concept of texts that a chat model writes, under one system prompt for each value.

        Every question is answered under every system prompt. The examples are those chats without
        the system prompt, so the fit learns what the replies show and not what was asked for.

        Args:
            system_prompts: each value's system prompt, in the order of the values.
            questions: what the user says. A few dozen on varied subjects serve well.
            writer: a Hugging Face text-generation pipeline, or any function from a list of chats
                to a list of replies. It need not be the model that will be steered.
            domain, period, coordinates, seed, name: as for `from_texts`.
            held_out: the share of the questions that `fit` never sees.

        Returns:
            A concept whose `kind` is "texts", and whose `instructions` are the system prompts.

        Example:
            >>> writer = transformers.pipeline("text-generation", model, tokenizer=tokenizer)
            >>> tones = {"curt": "Be curt.", "plain": "Be neutral.", "warm": "Be very warm."}
            >>> tone = ms.Concept.from_system_prompts(tones, questions, writer)
        """
        if isinstance(questions, str):
            raise ValueError("questions is a list of strings, not one string.")
        questions = list(questions)
        chats, labels, groups = [], [], []
        for value, system_prompt in system_prompts.items():
            written = text_forms.written_chats(writer, system_prompt, questions)
            for question, chat in zip(questions, written, strict=True):
                if chat[-1]["content"].strip():  # An empty reply shows no value.
                    chats.append(chat)
                    labels.append(value)
                    groups.append(question)
        return cls.from_texts(
            chats,
            labels,
            list(system_prompts),
            domain,
            period,
            coordinates,
            groups=groups,
            held_out=held_out,
            seed=seed,
            name=name,
            instructions=system_prompts,
        )

    @classmethod
    def read(
        cls,
        path: str | Path,
        text: str | None = None,
        value: str | None = None,
        kind: Kind | None = None,
        *,
        values: Sequence[Value] | None = None,
        domain: str | Sequence[str] | None = None,
        period: Period = None,
        axes: Sequence[str] | None = None,
    ) -> "Concept":
        """A concept from a CSV, JSON, JSON Lines or YAML file. docs/concepts.md gives the format.

        Each option overrides what the file says.

        Args:
            path: a UTF-8 file of prompts and values, of templates and values, or of rated texts.
            text: the column of prompts or texts, if it is not called `prompt` or `text`.
            value: the column of values, if it is not called `value` or `label`.
            kind: "texts" if a value is a quality of its text, as for `from_texts`. The default is
                "prompts", where it is the word that should come next, except for chats and pairs.
            values: the values in order.
            domain: "line", "circle", a tuple of those, or for texts "categories".
            period: the length of each circle.
            axes: the columns that hold each value's coordinates, one for each axis.

        Returns:
            The concept, named after the file.

        Example:
            >>> ms.Concept.read("reviews.csv", text="review", value="stars", kind="texts")
            Concept('reviews', line, 800 texts, 200 held out)
        """
        # A remote server is sent this module, but has no use for the file readers.
        from manifold_steer.concepts.reading.contents import read_contents

        if kind not in (None, "prompts", "texts"):
            raise ValueError(f'kind is "prompts" or "texts", not {kind!r}.')
        try:
            file = read_contents(
                Path(path).expanduser(),
                text=text,
                value=value,
                kind=kind,
                values=values,
                domain=domain,
                period=period,
                axes=axes,
            )
            return cls._of_file(file)
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}") from None

    @classmethod
    def _of_file(cls, file: "Contents") -> "Concept":
        shape = (file.values, file.domain, file.period, file.coordinates)
        if file.kind == "prompts":
            groups, held_out = file.by_group()
            return cls.from_groups(
                groups,
                *shape,
                held_out=held_out,
                name=file.name,
                axes=file.axes,
                answers=file.answers,
                position=file.position,
                bins=file.bins,
                about=file.about,
            )
        concept = cls.from_texts(
            [text for text, _ in file.examples],
            [label for _, label in file.examples],
            *shape,
            held_out=_HELD_OUT_SHARE if file.held_out is None else file.held_out,
            groups=file.groups,
            name=file.name,
            axes=file.axes,
            bins=file.bins,
            instructions=file.instructions,
        )
        concept.position = file.position
        concept.about = file.about or {}
        return concept

    @property
    def values(self) -> list[Value] | None:
        """The discrete values in order. None for a continuous concept."""
        return list(self._space.values) if self._space else None

    @property
    def categorical(self) -> bool:
        """Whether the values are categories, which have no order."""
        return self._space is not None and self._space.categorical

    def nodes(self, bins: int | Sequence[int] | None = None) -> tuple[Space, Tensor]:
        """The nodes that a manifold passes through, and the node of each example `[example]`.

        A discrete concept has a node for each value. A continuous one has a node for each
        distinct label, or for each of `bins` bins.
        """
        labels = [value for _, value in self.examples]
        if bins is None:
            bins = self.bins
        if self._space is None:
            points = as_coordinates(labels, self.domain.ndim)
            space, node_of_example = Space.of_labels(points, self.domain, bins)
        elif bins is None:
            space = self._space
            node_of_example = torch.tensor([space.index[label] for label in labels])
        else:
            raise ValueError("bins is for continuous concepts, and this one lists its values.")
        return replace(space, axes=self.axes), node_of_example

    def for_vocabulary(self, is_token: Callable[[str], bool]) -> "Concept":
        """This concept in words that are single tokens of a model.

        Only a concept whose words are arbitrary, such as a `Graph`, has anything to change.
        """
        return self

    def __repr__(self) -> str:
        shape = "categories" if self.categorical else " × ".join(self.domain.kinds)
        unit = "texts" if self.kind == "texts" else "examples"
        return (
            f"Concept({self.name!r}, {shape}, "
            f"{len(self.examples)} {unit}, {len(self.held_out)} held out)"
        )


def _discrete_space(
    values: Iterable[Value] | None,
    domain: str | Sequence[str],
    period: Period,
    coordinates: Mapping[Any, Any] | None,
) -> Space | None:
    """The listed values in their places. None if nothing lists them, as they are continuous."""
    if isinstance(values, set | frozenset):
        raise ValueError("A set has no order, so give the `values` as a list.")
    if values is None:
        values = coordinates
    if values is None:
        return None
    if domain != "categories":
        return Space.discrete(list(values), domain, period, coordinates)
    if period is not None or coordinates is not None:
        raise ValueError("Categories have no order, so they take no period or coordinates.")
    return Space.of_categories(list(values))


def _checked_examples(examples: Iterable[Example]) -> list[Example]:
    if isinstance(examples, int | float):
        raise ValueError(
            f"Expected a list of (input, value) pairs, not {examples!r}. To have some held out "
            "for you, use Concept.from_groups or Concept.from_texts."
        )
    checked = []
    for example in examples:
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise ValueError(f"An example is an (input, value) pair, not {example!r:.80}.")
        checked.append((example[0], plain(example[1])))
    return checked


def _group_numbers(groups: Iterable[Hashable] | None, count: int) -> list[int]:
    """Groups as numbers from 0. With none given, each example is a group of its own."""
    if groups is None:
        return list(range(count))
    numbers = numbered([plain(group) for group in groups])
    if len(numbers) != count:
        raise ValueError(f"There are {count} examples, but {len(numbers)} group labels.")
    return numbers
