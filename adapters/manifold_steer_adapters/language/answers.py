"""From next-token distributions to the probability of each answer, however many tokens it has."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from manifold_steer.running.adapter import Outputs

Tokens = tuple[int, ...]

MAX_NODES = 1024


class AnswerTree:
    """The answers' spellings as a prefix tree.

    A node is a prefix after which the next-token distribution is needed. The first is the empty
    one, which is the only one when every answer is a single token.
    """

    def __init__(self, answers: Sequence[str], spell: Callable[[str], Tokens]) -> None:
        owners = _spellings(answers, spell)
        self.size = len(answers)
        self.nodes = sorted({tokens[:i] for tokens in owners for i in range(len(tokens))})
        if len(self.nodes) > MAX_NODES:
            raise ValueError(
                f"Scoring these {len(answers)} values whole takes {len(self.nodes)} further tokens "
                f"for each prompt, and the limit is {MAX_NODES}. Use fewer values, or bins=."
            )
        node = {prefix: i for i, prefix in enumerate(self.nodes)}
        edges = sorted({tokens[: i + 1] for tokens in owners for i in range(len(tokens))})
        edge = {prefix: i for i, prefix in enumerate(edges)}
        self.edge_nodes = torch.tensor([node[prefix[:-1]] for prefix in edges])
        last = torch.tensor([prefix[-1] for prefix in edges])
        self.tokens, self.edge_columns = last.unique(return_inverse=True)

        # A spelling counts for its answer, and against the longest spelling that it extends.
        terms = [(tokens, owner, 1.0) for tokens, owner in owners.items()]
        for tokens in owners:
            if shorter := [tokens[:i] for i in range(1, len(tokens)) if tokens[:i] in owners]:
                terms.append((tokens, owners[shorter[-1]], -1.0))
        steps = [torch.tensor([edge[t[: i + 1]] for i in range(len(t))]) for t, _, _ in terms]
        self.steps = pad_sequence(steps, batch_first=True, padding_value=len(edges))
        self.owners = torch.tensor([owner for _, owner, _ in terms])
        self.signs = torch.tensor([sign for _, _, sign in terms])

        # [node, node]: whether the second is the first or one of its prefixes.
        self.sees = torch.eye(len(self.nodes), dtype=torch.bool)
        for i, prefix in enumerate(self.nodes[1:], 1):
            self.sees[i] |= self.sees[node[prefix[:-1]]]
        self.depths = torch.tensor([len(prefix) for prefix in self.nodes])
        self.leaves = (self.sees.sum(0) == 1).nonzero()[:, 0].tolist()

    def outputs(self, log_probs: Tensor, side_effects: "SideEffects | None" = None) -> Outputs:
        """The readout of `[..., node, vocabulary]`. With side effects, `...` is `input, k`."""
        narrow = log_probs[..., self.tokens.to(log_probs.device)]
        outputs = {"behavior": self.shares(narrow)}
        if side_effects:
            mean = (log_probs[:, :, 0] @ side_effects.outside[..., None])[..., 0]
            outputs["side_effects"] = side_effects(narrow[:, :, 0], mean)
        return outputs

    def shares(self, log_probs: Tensor) -> Tensor:
        """Log-probabilities of `tokens`, `[..., node, token]`, to `[..., answers + other]`."""
        to = log_probs.device
        edges = log_probs[..., self.edge_nodes.to(to), self.edge_columns.to(to)]
        edges = torch.nn.functional.pad(edges, (0, 1))
        terms = edges[..., self.steps.to(to)].sum(-1).exp() * self.signs.to(to)
        shares = terms.new_zeros(*terms.shape[:-1], self.size)
        shares = shares.index_add(-1, self.owners.to(to), terms).clamp_min(0)
        return torch.cat([shares, (1 - shares.sum(-1, keepdim=True)).clamp_min(0)], dim=-1)


class SideEffects:
    """KL divergence from natural log-probabilities `[input, vocabulary]` to steered ones.

    Both are renormalised over the tokens that begin no answer.
    """

    def __init__(self, tree: AnswerTree, natural: Tensor) -> None:
        first = tree.edge_columns[tree.edge_nodes == 0]
        self.first = first.to(natural.device)
        inside = tree.tokens[first].to(natural.device)
        self.outside = natural.index_fill(1, inside, -torch.inf).softmax(1)
        self.entropy = torch.special.entr(self.outside).sum(1, keepdim=True)

    def __call__(self, log_probs: Tensor, mean: Tensor) -> Tensor:
        """From those of the tree's tokens `[input, k, token]`, and the mean under `outside`."""
        mass = (1 - log_probs[..., self.first].exp().sum(-1)).clamp_min(1e-7)
        return (mass.log() - mean - self.entropy).clamp_min(0)


def _spellings(answers: Sequence[str], spell: Callable[[str], Tokens]) -> dict[Tokens, int]:
    """Each answer as written and in lower case, with and without a space. None counts twice."""
    owners: dict[Tokens, int] = {}
    lowered: dict[Tokens, set[int]] = {}
    for i, answer in enumerate(answers):
        word = answer.strip()
        if not word:
            raise ValueError(f"The value {answer!r} is blank, so a model cannot say it.")
        whole = len(spell(f" {word}")) > 1  # then the usual spelling itself has several tokens
        for text in (f" {word}", word, f" {word.lower()}", word.lower()):
            if not (tokens := spell(text)) or (len(tokens) > 1 and not whole):
                continue
            if text.strip() != word:
                lowered.setdefault(tokens, set()).add(i)
            elif owners.setdefault(tokens, i) != i:
                raise ValueError(
                    f"The values {answers[owners[tokens]]!r} and {answer!r} have the same tokens, "
                    "so this model cannot tell them apart."
                )
    return {tokens: min(who) for tokens, who in lowered.items() if len(who) == 1} | owners
