"""From next-token distributions to the probability of each answer, however many tokens it has."""

from collections.abc import Callable, Sequence

import torch
from einops import einsum
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from manifold_steer.geometry.precision import without_autocast
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer_adapters.language.prompts import Prompts, Tokens

MAX_NODES = 1024


class AnswerTree:
    """The answers' spellings as a prefix tree.

    A node is a prefix after which the next-token distribution is needed. The first is the empty
    one, which is the only one when every answer is a single token. An edge is a node and one more
    token.

    Attributes:
        nodes: the prefixes.
        depths: `[node]`, their lengths.
        sees: `[node, node]`, whether the second is the first or one of its prefixes.
        leaves: the indices of the nodes that no other node extends.
        tokens: `[token]`, the ids that some edge ends in.
        edge_nodes, edge_columns: `[edge]`, each one's node, and its index in `tokens`.
    """

    def __init__(self, answers: Sequence[str], spell: Callable[[str], Tokens]) -> None:
        spellings = _spellings(answers, spell)
        self.size = len(answers)
        self.nodes = sorted({tokens[:n] for tokens in spellings for n in range(len(tokens))})
        if len(self.nodes) > MAX_NODES:
            raise ValueError(
                f"Scoring these {len(answers)} values whole takes {len(self.nodes)} further tokens "
                f"for each prompt, and the limit is {MAX_NODES}. Use fewer values, or bins=."
            )
        node_index = {prefix: index for index, prefix in enumerate(self.nodes)}
        self.depths = torch.tensor([len(prefix) for prefix in self.nodes])
        self.sees = torch.eye(len(self.nodes), dtype=torch.bool)
        for prefix in self.nodes[1:]:
            self.sees[node_index[prefix]] |= self.sees[node_index[prefix[:-1]]]
        self.leaves = (self.sees.sum(dim=0) == 1).nonzero()[:, 0].tolist()

        edges = sorted({edge for tokens in spellings for edge in _edges_of(tokens)})
        edge_index = {edge: index for index, edge in enumerate(edges)}
        self.edge_nodes = torch.tensor([node_index[edge[:-1]] for edge in edges])
        last_tokens = torch.tensor([edge[-1] for edge in edges])
        self.tokens, self.edge_columns = last_tokens.unique(return_inverse=True)

        terms = _terms(spellings)
        paths = [[edge_index[edge] for edge in _edges_of(tokens)] for tokens, _, _ in terms]
        self._term_edges = pad_sequence(
            [torch.tensor(path) for path in paths], batch_first=True, padding_value=len(edges)
        )
        self._term_answers = torch.tensor([answer for _, answer, _ in terms])
        self._term_signs = torch.tensor([sign for _, _, sign in terms])

    def outputs(self, log_probs: Tensor, side_effects: "SideEffects | None" = None) -> Outputs:
        """The readout of `[..., node, vocabulary]`. With side effects, `...` is input, waypoint."""
        own_tokens = log_probs[..., self.tokens.to(log_probs.device)]
        outputs = {"behavior": self.probabilities(own_tokens)}
        if side_effects:
            pattern = "input waypoint token, input token -> input waypoint"
            with without_autocast(log_probs):
                mean_log_prob = einsum(log_probs[:, :, 0], side_effects.natural, pattern)
            outputs["side_effects"] = side_effects(own_tokens[:, :, 0], mean_log_prob)
        return outputs

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """From those of `tokens`, `[..., node, token]`, to the answers' and then all else's."""
        device = log_probs.device
        edges = log_probs[..., self.edge_nodes.to(device), self.edge_columns.to(device)]
        edges = torch.nn.functional.pad(edges, (0, 1))  # the padding of a short term adds 0
        terms = edges[..., self._term_edges.to(device)].sum(dim=-1).exp()
        answers = terms.new_zeros(*terms.shape[:-1], self.size).index_add(
            -1, self._term_answers.to(device), terms * self._term_signs.to(device)
        )
        answers = answers.clamp_min(0)
        other = (1 - answers.sum(dim=-1, keepdim=True)).clamp_min(0)
        return torch.cat([answers, other], dim=-1)


class AnswerTrees:
    """One model's tree for each readout, built once."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._trees: dict[tuple[str, ...], AnswerTree] = {}

    def of(self, readout: Readout) -> AnswerTree:
        answers, vocabulary = tuple(readout.labels), self._prompts.vocabulary
        if answers not in self._trees:
            tree = AnswerTree(answers, self._prompts.spell)
            if (token := int(tree.tokens.max())) >= vocabulary:
                raise ValueError(
                    f"The tokenizer is not this model's: it spells a value with the id {token}, "
                    f"and the model has {vocabulary}."
                )
            self._trees[answers] = tree
        return self._trees[answers]


class SideEffects:
    """KL divergence from natural log-probabilities `[input, vocabulary]` to steered ones.

    Both are renormalised over the tokens that begin no answer.
    """

    def __init__(self, tree: AnswerTree, natural_log_probs: Tensor) -> None:
        device, first_columns = natural_log_probs.device, tree.edge_columns[tree.edge_nodes == 0]
        self._first_columns = first_columns.to(device)
        first_tokens = tree.tokens[first_columns].to(device)
        natural = natural_log_probs.index_fill(1, first_tokens, -torch.inf).softmax(dim=1)
        # A softmax over a whole vocabulary can sum to 1 + 1e-5, which large logits would magnify.
        self.natural = natural / natural.sum(dim=1, keepdim=True)
        self._entropy = torch.special.entr(self.natural).sum(dim=1, keepdim=True)

    def __call__(self, log_probs: Tensor, mean_log_prob: Tensor) -> Tensor:
        """From those of the tree's tokens `[input, waypoint, token]`, and the natural mean."""
        other_mass = 1 - log_probs[..., self._first_columns].exp().sum(dim=-1)
        return (other_mass.clamp_min(1e-7).log() - mean_log_prob - self._entropy).clamp_min(0)


def _edges_of(tokens: Tokens) -> list[Tokens]:
    return [tokens[:n] for n in range(1, len(tokens) + 1)]


def _terms(spellings: dict[Tokens, int]) -> list[tuple[Tokens, int, float]]:
    """Each spelling counts for its answer, and against the longest spelling that it extends.

    So a text that goes on with "100" does not also count as "10".
    """
    terms = [(tokens, answer, 1.0) for tokens, answer in spellings.items()]
    for tokens in spellings:
        if shorter := [prefix for prefix in _edges_of(tokens)[:-1] if prefix in spellings]:
            terms.append((tokens, spellings[shorter[-1]], -1.0))
    return terms


def _spellings(answers: Sequence[str], spell: Callable[[str], Tokens]) -> dict[Tokens, int]:
    """The answer that each spelling means: as written or in lower case, with or without a space.

    No spelling belongs to two answers. One in lower case that could is left out.
    """
    as_written: dict[Tokens, int] = {}
    in_lower_case: dict[Tokens, set[int]] = {}
    for index, answer in enumerate(answers):
        word = answer.strip()
        if not word:
            raise ValueError(f"The value {answer!r} is blank, so a model cannot say it.")
        # Where the usual spelling is one token, longer ones are too unlikely to pay for.
        is_usually_long = len(spell(f" {word}")) > 1
        for text in (f" {word}", word, f" {word.lower()}", word.lower()):
            tokens = spell(text)
            if not tokens or (len(tokens) > 1 and not is_usually_long):
                continue
            if text.strip() != word:
                in_lower_case.setdefault(tokens, set()).add(index)
            elif as_written.setdefault(tokens, index) != index:
                raise ValueError(
                    f"The values {answers[as_written[tokens]]!r} and {answer!r} have the same "
                    "tokens, so this model cannot tell them apart."
                )
    unambiguous = {tokens: min(x) for tokens, x in in_lower_case.items() if len(x) == 1}
    return unambiguous | as_written
