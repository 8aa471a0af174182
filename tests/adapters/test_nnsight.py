import anyio._backends._asyncio  # noqa: F401  It cannot be imported after nnsight, and the hub needs it.
import pytest
import small
import torch

import manifold_steer as ms
from manifold_steer_adapters.conformance import LanguageModel

nnsight = pytest.importorskip("nnsight")


class TestLocal(LanguageModel):
    @pytest.fixture(scope="class", params=["LanguageModel", "TransformersModel", "NNsight"])
    @classmethod
    def subject(cls, request):
        hf = small.model()
        if request.param == "NNsight":
            return small.subject(
                ms.wrap(nnsight.NNsight(hf), small.tokenizer()), hf, "transformer.h"
            )
        model = getattr(nnsight, request.param)(hf, tokenizer=small.tokenizer())
        return small.subject(model, hf, "transformer.h")


@pytest.fixture(scope="module")
def by_name():
    return nnsight.TransformersModel("openai-community/gpt2")


def test_gpt2_by_name_matches_hugging_face(by_name, gpt2, months):
    prompts = ["Due in", "Sales rose in May and again in"]
    ours, theirs = (
        ms.steer(m, months, prompts, "January", "June", waypoints=5) for m in (by_name, gpt2)
    )
    assert ours.engine == "replay"
    torch.testing.assert_close(ours.probs, theirs.probs, atol=1e-4, rtol=0)


def test_one_line_in_the_users_own_trace(by_name, months):
    with by_name.trace("The harvest festival is held in"):
        h = by_name.transformer.h[10].output
        h[:, -1] = months.write(h[:, -1], to="February")
        logits = by_name.lm_head.output[0, -1].save()
    assert by_name.tokenizer.decode(logits.argmax()) == " February"


def test_its_own_generate_is_steered(by_name, months):
    prompts = ["The harvest festival is held in", "We moved in"]
    with (
        ms.steering(by_name, months, to=["February", "July"]),
        by_name.generate(prompts, max_new_tokens=2, do_sample=False) as tracer,
    ):
        ids = tracer.result.save()
    assert [by_name.tokenizer.decode(row[-2]) for row in ids] == [" February", " July"]
