"""Steering a model of the zoo, beside a hook that shares none of the library's way of running it.

The hook takes one prompt, one waypoint and one spelling of an answer at a time, with no padding,
no mask and no cache.
"""

import copy
from dataclasses import dataclass, replace

import small
import torch

import manifold_steer as ms
from manifold_steer.running.widening import in_float32

LAYER = 1
TOLERANCE = 1e-4  # in probability, for float32
HALF_RATIO = 3  # in half precision, our error may be this many times the plain hook's own


@dataclass(frozen=True)
class Job:
    values: tuple[str, ...]
    position: int
    lengths: tuple[int, ...]  # of the prompts that are steered


JOBS = {
    "last token": Job(("Monday", "Tuesday", "Wednesday", "Thursday"), -1, (19, 14, 13, 6)),
    "earlier token, longer answers": Job(("10", "11", "20", "21"), -3, (19, 12)),
}


@dataclass(frozen=True)
class Result:
    way: str  # the way to replay, or "hook"
    hook_reason: str
    error: float  # the largest in probability, from the independent hook in the same dtype
    is_right: bool = False
    # It is not, but the same way is right in float32 arithmetic. One rounding can have that much
    # effect where it sends a token to another expert.
    is_rounding: bool = False


def random_prompts(lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tokens = len(small.tokenizer())
    return [torch.randint(3, tokens, (length,), generator=generator).tolist() for length in lengths]


def fitted(model, job, layer=LAYER):
    """A manifold through random prompts. Its shape means nothing, but it moves the outputs."""
    prompts = random_prompts([9, 10] * len(job.values), seed=1)
    examples = [(prompt, job.values[index // 2]) for index, prompt in enumerate(prompts)]
    concept = ms.Concept(examples, list(job.values), "circle")
    return ms.fit(model, concept, layer, position=job.position, smoothing=0)


def trial(model, job):
    """Steer a Hugging Face model through all of a job's values, and judge what it gave."""
    wrapped = ms.wrap(model, small.tokenizer())
    manifold = fitted(wrapped, job)
    prompts, values = random_prompts(job.lengths), job.values
    name = next(name for name, x in model.named_modules() if x is wrapped.backend.blocks[LAYER])

    def steered():
        options = {"waypoints": len(values), "direction": "increasing"}
        return ms.steer(wrapped, manifold, prompts, values[0], values[-1], **options)

    run, theirs = steered(), hooked(model, name, manifold, prompts, job)
    ours = run.probs[..., :-1].double()
    result = Result(run.way or "hook", run.hook_reason, float((ours - theirs).abs().max()))
    if model.dtype == torch.float32:
        return replace(result, is_right=_agree(ours, theirs))

    exact = hooked(copy.deepcopy(model).float(), name, manifold, prompts, job)
    own_error, hooks_error = ((x / exact).log().abs().mean() for x in (ours, theirs))
    if own_error <= HALF_RATIO * hooks_error:
        return replace(result, is_right=True)
    with in_float32():
        again = steered()
    is_rounding = again.way == run.way and _agree(again.probs[..., :-1].double(), exact)
    return replace(result, is_rounding=is_rounding)


def _agree(ours, theirs):
    """A random model gives each answer little probability, so the logarithms are compared too."""
    gap, log_gap = (ours - theirs).abs().max(), (ours / theirs).log().abs().max()
    return bool(gap <= TOLERANCE and log_gap <= 1e-3)


@torch.no_grad()
def hooked(model, block_name, manifold, prompts, job):
    """The probability of each value, `[prompt, value written, value]`."""
    block = model.get_submodule(block_name)
    table = torch.zeros(len(prompts), len(job.values), len(job.values), dtype=torch.float64)
    for row, prompt in enumerate(prompts):
        for column, written in enumerate(job.values):
            log_probs = {}
            for answer, value in enumerate(job.values):
                for tokens in spellings(value):
                    text = (*prompt, *tokens[:-1])
                    if text not in log_probs:
                        from_end = job.position - len(tokens) + 1
                        with block.register_forward_hook(_writer(manifold, written, from_end)):
                            logits = model(input_ids=torch.tensor([text]), use_cache=False).logits
                        log_probs[text] = logits[0, -len(tokens) :].double().log_softmax(dim=-1)
                    steps = log_probs[text][range(len(tokens)), tokens]
                    table[row, column, answer] += steps.sum().exp()
    return table


def spellings(value):
    """With a space and without. Where the usual spelling is one token, only such ones count."""
    encode = small.tokenizer().encode
    texts = dict.fromkeys([f" {value}", value, f" {value.lower()}", value.lower()])
    is_long = len(encode(f" {value}")) > 1
    return [encode(text) for text in texts if is_long or len(encode(text)) == 1]


def _writer(manifold, value, position):
    def hook(module, args, output):
        activations = output if isinstance(output, torch.Tensor) else output[0]
        has_streams_first = activations.ndim == 4 and len(activations) > 1
        token = activations[:, 0, position] if has_streams_first else activations[0, position]
        token.copy_(manifold.write(token.flatten(), to=value).view_as(token))

    return hook
