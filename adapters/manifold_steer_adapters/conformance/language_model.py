"""What must also hold for a causal language model."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from torch import Tensor

import manifold_steer as ms

from .any_model import AnyModel, Subject, written

PROMPTS = (
    "Today is",
    "The talks began on Monday and continued on",
    "Games will be played Friday and",
)


def small_tokenizer():
    """About 600 tokens, with one for each weekday and digit. Its one special token has id 0."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), bytewise])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>"], initial_alphabet=bytewise.alphabet(), show_progress=False
    )
    concept = ms.concepts.weekdays()
    tokenizer.train_from_iterator([x for x, _ in concept.examples + concept.held_out], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="<s>",
        pad_token="<s>",
        model_input_names=["input_ids", "attention_mask"],
    )


@dataclass(kw_only=True)
class LanguageSubject(Subject):
    tokenizer: Any  # from `small_tokenizer`
    ids: Callable[[str], list[int]]  # as the backend makes them
    logits: Callable[[Tensor], Tensor]  # from ids [1, token] to [1, token, vocabulary]
    generate: Callable[..., list[list[int]]]  # (prompts, count, cache, stop=None): greedy new ids
    batch: Callable[[list[str], str], Tensor] | None = None  # (prompts, side): last logits
    pads: bool = True  # whether `generate` copes with prompts of mixed lengths
    concept: ms.Concept = field(default_factory=ms.concepts.weekdays)
    inputs: Sequence[str] = PROMPTS
    call: Any = None

    def __post_init__(self):
        # Threads share the model here, and not the tokenizer, which switches settings as it works.
        ids = {prompt: self.ids(prompt) for prompt in self.inputs}
        self.call = lambda prompt: self.shares(self.next(ids.get(prompt) or self.ids(prompt)))
        self._answer_tokens = [self._tokens_of(day) for day in self.concept.values]

    def _tokens_of(self, day):
        forms = (day, f" {day}", day.lower(), f" {day.lower()}")
        spellings = [self.tokenizer.encode(x, add_special_tokens=False) for x in forms]
        return [ids[0] for ids in spellings if len(ids) == 1]

    def site(self, h):
        return h[0, -1]

    def next(self, ids):
        return self.logits(torch.tensor([ids]))[0, -1].float().softmax(-1)

    def shares(self, distribution):
        shares = [distribution[tokens].sum() for tokens in self._answer_tokens]
        return torch.stack([*shares, 1 - sum(shares)])

    def written_at(self, ids, layer, changes):
        """The next-token distribution, with a change at each of some token indices."""

        def hook(module, args, output):
            h = (output if isinstance(output, Tensor) else output[0]).clone()
            for index, change in changes.items():
                h[0, index] = change(h[0, index].float())
            return h if isinstance(output, Tensor) else (h, *output[1:])

        with self.sites[layer].register_forward_hook(hook), torch.no_grad():
            return self.next(ids)

    def greedy(self, prompt, count, layer, change, onward=False):
        ids = self.ids(prompt)
        last = len(ids) - 1
        for _ in range(count):
            changes = dict.fromkeys(range(last, len(ids) if onward else last + 1), change)
            ids = [*ids, int(self.written_at(ids, layer, changes).argmax())]
        return ids[last + 1 :]


class LanguageModel(AnyModel):
    def close(self, subject, actual, expected):
        """A random model's probabilities are all small, so only a relative test can fail."""
        actual, expected = actual.float().cpu(), expected.detach().float().cpu()
        floor = subject.tolerance * expected.abs().median()
        torch.testing.assert_close(actual, expected, atol=10 * floor, rtol=10 * subject.tolerance)

    def test_padding_does_not_reach_the_fit(self, subject, manifold):
        seen = []
        for prompt, value in subject.concept.examples:
            if value == "Friday":
                subject.hooked(prompt, manifold.layer, lambda h: seen.append(h.clone()) or h)
        self.close(subject, manifold.centroids[4], torch.stack(seen).mean(0))

    @pytest.mark.parametrize(("side", "pad"), [("left", "<s>"), ("right", "<s>"), ("right", None)])
    def test_the_tokenizers_padding_is_ignored_and_kept(self, subject, manifold, side, pad):
        expected, tokenizer = self.steer(subject, manifold).probs, subject.tokenizer
        before = tokenizer.padding_side, tokenizer.pad_token
        tokenizer.padding_side, tokenizer.pad_token = side, pad
        try:
            assert torch.equal(self.steer(subject, manifold).probs, expected)
            assert (tokenizer.padding_side, tokenizer.pad_token) == (side, pad)
        finally:
            tokenizer.padding_side, tokenizer.pad_token = before

    @pytest.mark.parametrize("side", ["left", "right"])
    def test_steering_a_padded_batch_writes_at_each_last_token(self, subject, manifold, side):
        if subject.batch is None:
            pytest.skip("this model is never called on a padded batch")
        days = ["Monday", "Friday", "Sunday"]
        with ms.steering(subject.model, manifold, to=days), torch.no_grad():
            logits = subject.batch(list(subject.inputs), side)
        for prompt, day, row in zip(subject.inputs, days, logits, strict=True):
            expected = subject.hooked(prompt, manifold.layer, written(manifold, day))
            self.close(subject, subject.shares(row.float().softmax(-1)), expected)

    def test_ids_are_the_backends_with_one_start_token(self, subject, manifold):
        plain, chat = self.steer(subject, manifold, ["Today is", "<s>Today is"]).inputs
        assert list(plain) == subject.ids("Today is")
        assert list(chat) == [0, *subject.tokenizer.encode("Today is", add_special_tokens=False)]

    def test_values_of_several_tokens_are_scored_whole(self, subject):
        examples = [(f"{x} {n}", n) for x in subject.inputs for n in (10, 11, 100)]
        manifold = ms.fit(
            subject.model, ms.Concept(examples, [10, 11, 100]), 0, rank=2, position=-1
        )

        def expected(prompt, change):
            def whole(value):
                total, ids = 0, subject.ids(prompt)
                for text in (value, f" {value}"):
                    rest = subject.tokenizer.encode(text, add_special_tokens=False)
                    steps = [
                        subject.written_at(ids + rest[:i], 0, {len(ids) - 1: change})[t]
                        for i, t in enumerate(rest)
                    ]
                    total += torch.stack(steps).prod()
                return total

            return torch.stack([whole("10") - whole("100"), whole("11"), whole("100")])

        run = self.steer(subject, manifold, waypoints=2)
        assert run.engine == subject.engine
        for prompt, probs in zip(subject.inputs[:2], run.probs, strict=False):
            self.close(subject, probs[1, :3].log(), expected(prompt, written(manifold, 100)).log())
        natural = torch.stack([expected(x, lambda h: h) for x, n in examples if n == 11]).mean(0)
        fitted = manifold.behavior(torch.tensor([11.0]))
        self.close(subject, fitted[:3].log(), natural.log())

    def test_a_write_at_an_earlier_token(self, subject, manifold):
        marked = [
            "The talks began on [[Monday]] and continued on",
            "Games will be played [[Friday]] and",
        ]
        run = self.steer(subject, manifold, marked, position="marked")
        assert run.engine == subject.engine
        for prompt, probs, back in zip(subject.inputs[1:], run.probs, (-4, -2), strict=True):
            expected = subject.written_at(
                subject.ids(prompt), manifold.layer, {back: written(manifold, 2)}
            )
            self.close(subject, probs[-1], subject.shares(expected))
            self.close(
                subject, self.steer(subject, manifold, [prompt], position=back).probs[0], probs
            )
        with ms.steering(subject.model, manifold, to=2, positions="[[Friday]]"), torch.no_grad():
            self.close(subject, subject.call(subject.inputs[2]), run.probs[1, -1])

    @pytest.mark.parametrize("cache", [True, False])
    @pytest.mark.parametrize("positions", [None, "generated"])
    def test_generation_is_a_plain_greedy_loop(self, subject, manifold, cache, positions):
        if subject.tolerance > 1e-3:
            pytest.skip("in half precision the top token is a matter of rounding")
        prompts, days = list(subject.inputs[:2]), ["Wednesday", "Sunday"]
        prompts = prompts if subject.pads else ["Today is Monday", "Today is Friday"]
        with ms.steering(subject.model, manifold, to=days, positions=positions):
            first, again = (subject.generate(prompts, 4, cache) for _ in range(2))
        for prompt, day, ids in zip(prompts, days, first, strict=True):

            def shift(h, day=day):
                return written(manifold, day, "shift", manifold.locate(h))(h)

            change = shift if positions else written(manifold, day)
            assert ids == subject.greedy(prompt, 4, manifold.layer, change, onward=bool(positions))
        assert again == first

    def test_an_early_stop_leaves_the_next_call_clean(self, subject, manifold):
        prompt = [subject.inputs[1]]
        (natural,) = subject.generate(prompt, 3, True)
        with ms.steering(subject.model, manifold, to="Sunday"), warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            # transformers 4 says this of any model whose first weight is offloaded.
            warnings.filterwarnings("ignore", message=".*whereas the model is on meta")
            (whole,) = subject.generate(prompt, 10, True)
            assert subject.generate(prompt, 10, True, stop=whole[1]) == [
                whole[: whole.index(whole[1]) + 1]
            ]
            assert subject.generate(prompt, 10, True) == [whole]
        assert subject.generate(prompt, 3, True) == [natural]

    def test_two_contexts_nest(self, subject, manifold):
        prompt = subject.inputs[1]
        changes = {-1: written(manifold, "Monday"), -3: written(manifold, "Friday")}
        expected = subject.shares(subject.written_at(subject.ids(prompt), manifold.layer, changes))
        with (
            ms.steering(subject.model, manifold, to="Sunday", positions=[-1, -3]),
            ms.steering(subject.model, manifold, to="Monday"),
            ms.steering(subject.model, manifold, to="Friday", positions=-3),
            torch.no_grad(),
        ):
            self.close(subject, subject.call(prompt), expected)

    def test_an_empty_prompt_is_refused(self, subject, manifold):
        with pytest.raises(ValueError, match=r"input 1\) is empty"):
            self.steer(subject, manifold, ["Today is", ""])

    def test_a_word_is_not_found_inside_a_longer_one(self, subject, manifold):
        prompt, head = "Games on Friday and Fridays and", "Games on Friday"
        change = {len(subject.ids(head)) - 1: written(manifold, 2)}
        expected = subject.shares(subject.written_at(subject.ids(prompt), manifold.layer, change))
        run = self.steer(subject, manifold, [prompt], position="[[Friday]]")
        self.close(subject, run.probs[0, -1], expected)
        with ms.steering(subject.model, manifold, to=2, positions="[[Friday]]"), torch.no_grad():
            self.close(subject, subject.call(prompt), expected)

    @pytest.mark.parametrize("position", [[0, -1], "generated", "all"])
    def test_steer_and_steering_mean_the_same_tokens(self, subject, manifold, position):
        if subject.tolerance > 1e-3 and isinstance(position, str):
            pytest.skip("in half precision a token's nearest place is a matter of rounding")
        run = self.steer(subject, manifold, position=position)
        assert run.engine in ("replay", subject.engine)
        for prompt, probs in zip(subject.inputs, run.probs, strict=True):
            with ms.steering(subject.model, manifold, to=2, positions=position), torch.no_grad():
                self.close(subject, probs[-1], subject.call(prompt))

    def test_features_inside_a_block_are_those_of_each_prompt_alone(self, subject, manifold):
        layer = manifold.layer
        natural = ms.features(subject.model, subject.inputs, layer)[layer]
        with ms.steering(subject.model, manifold, to="Friday"):
            steered = ms.features(subject.model, subject.inputs, layer)[layer]
        expected = torch.stack([written(manifold, "Friday")(x) for x in natural])
        self.close(subject, steered, expected)

    @pytest.mark.parametrize("side", ["left", "right"])
    def test_padded_ids_are_steered_as_unpadded(self, subject, manifold, side):
        rows = [subject.ids(prompt) for prompt in subject.inputs]
        batch = subject.tokenizer.pad({"input_ids": rows}, padding_side=side, return_tensors="pt")
        expected = self.steer(subject, manifold).probs
        for inputs in (batch, batch.input_ids, batch.input_ids.tolist()):
            run = ms.steer(subject.model, manifold, inputs, 0, 2, waypoints=4)
            assert torch.equal(run.probs, expected)

    def test_a_value_of_several_tokens_is_written_at_each_of_them(self, subject):
        examples = [(f"{x} {n - 1},", n) for x in subject.inputs for n in (12, 34, 56)]
        manifold = ms.fit(subject.model, ms.Concept(examples, [12, 34, 56]), 0, rank=2)
        assert manifold.position == [-1, "+1", "+2"]  # a space and two digits
        run = self.steer(subject, manifold, waypoints=2)
        assert run.engine == subject.engine

        def change(part):
            basis, point = part.subspace.basis.float(), manifold.point(56)[part.columns]
            return lambda h: h + (basis @ (basis.T @ (point - h.cpu()))).to(h.device)

        ids, total = subject.ids(subject.inputs[0]), 0
        changes = [change(part) for part in manifold.parts()]
        for spelling in ("56", " 56"):
            answer, probability = subject.tokenizer.encode(spelling, add_special_tokens=False), 1
            for said, token in enumerate(answer):
                at = dict(enumerate(changes[: said + 1], len(ids) - 1))
                probability *= subject.written_at(ids + answer[:said], 0, at)[token]
            total += probability
        self.close(subject, run.probs[0, -1, 2].log(), total.log())
