"""A new readout, as a user would add one."""

import manifold_steer as ms


class Confidence(ms.Readout):
    gives = "answers"
    meanings = {"confidence": "the probability of the likeliest value"}  # noqa: RUF012
    baselines = ("linear", "shuffled", "unsteered")

    def read(self, output):
        return {"behavior": output, "confidence": output.amax(dim=1)}
