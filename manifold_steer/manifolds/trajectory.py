"""What a model gave along one path."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import Path, Route, Trip
from manifold_steer.manifolds.paths.in_parts import RouteInParts
from manifold_steer.manifolds.task import spell
from manifold_steer.manifolds.writes import Write
from manifold_steer.results import Result
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.runner import Engine

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trajectory(Result):
    """What a model gave at each waypoint of a path. `ms.steer` makes one. Tensors are on the CPU.

    Attributes:
        manifold: the one that was steered.
        path, write: the names of the path and of the write.
        engine: what ran: "replay", or the slower "hook".
        way: which way to replay ran, such as "masked" or "cached". See docs/replay.md.
        hook_reason: why the hook ran, if it did.
        inputs: as the model saw them. For a language model, these are token ids.
        prompts: the inputs as text. None if the model does not take text.
        route: the waypoints.
        readout: what read the model's outputs.
        results: all that it gave, each `[input, waypoint, ...]`.
    """

    manifold: Manifold
    path: str
    write: Write
    engine: Engine
    way: str
    hook_reason: str
    inputs: list[Any]
    prompts: list[str] | None = None
    route: Route | RouteInParts
    readout: Readout
    results: Outputs

    @classmethod
    def of(
        cls, trip: Trip, path: Path, route: Route | RouteInParts, results: Outputs
    ) -> "Trajectory":
        """Record a route that the trip's runner has followed."""
        runner = trip.runner
        texts = [runner.adapter.text(item) for item in runner.items]
        return cls(
            manifold=trip.manifold,
            path=path.name,
            write=route.write or trip.write,
            engine=runner.engine,
            way=runner.way,
            hook_reason=runner.hook_reason,
            inputs=[item.data for item in runner.items],
            prompts=[text for text in texts if text is not None] or None,
            route=route,
            readout=runner.readout,
            results=results,
        )

    @property
    def probs(self) -> Tensor:
        """`[input, waypoint, value]`. A language model has one more column, for anything else."""
        if self.manifold.task.gives == "vector":
            raise AttributeError("This model's outputs are not probabilities; see `.outputs`.")
        return self.results["behavior"]

    @property
    def outputs(self) -> Tensor:
        """`[input, waypoint, ...]`: median forecasts, frames, or whatever the readout gives."""
        return self.results.get("outputs", self.results["behavior"])

    @property
    def quantiles(self) -> Tensor:
        """`[input, waypoint, quantile, step]`, where the readout gives those."""
        if "quantiles" not in self.results:
            raise AttributeError("This model's outputs have no quantiles.")
        return self.results["quantiles"]

    @property
    def points(self) -> Tensor:
        """`[waypoint, width]`, with `[input]` in front when each input has a path of its own."""
        return self.manifold.subspace.lift(self.route.points).float().squeeze(0)

    @property
    def coordinates(self) -> Tensor:
        """The commanded coordinates, shaped as `points`: `[waypoint]`, or `[waypoint, axis]`."""
        spline = self.manifold.spline
        wrapped = spline.low + spline.domain.wrap(self.route.coordinates - spline.low)
        return wrapped.squeeze(-1).squeeze(0)

    @property
    def reached(self) -> Tensor:
        """The coordinates that the outputs express: `[input, waypoint]`, then any `[axis]`."""
        return self.manifold.expressed(self.results).squeeze(-1)

    @property
    def notes(self) -> dict[str, Any]:
        """Of a pullback: whether it converged, and its recovery R² beside the chord's."""
        return self.route.notes

    @property
    def setting(self) -> str:
        """The write and the engine, in words."""
        reason = f", since {self.hook_reason}" if self.hook_reason else ""
        return f"{self.write} write, on {self.engine}{reason}"

    def plot(self) -> "Figure":
        """Draw the outputs along the path. Probabilities are averaged over the inputs.

        Returns:
            A plotly figure.

        Example:
            >>> run.plot().show()
        """
        from manifold_steer.report.output_figures import outputs_along

        return outputs_along({self.path: self})

    def to_frame(self) -> "DataFrame":
        """List the outputs, with the names of their prompts, values and answers.

        Returns:
            A row for each input, waypoint and output. `input`, `prompt` and `waypoint` say which.
            `coordinate` and its nearest `value` are what was asked for, and `reached` is what the
            output expresses. Last come `answer` and `probability`. Outputs that are not answers
            have `output` and `level` there, such as a forecast's step and its median.

        Example:
            >>> run.to_frame().query("answer == 'May'").probability.max()
        """
        from manifold_steer.manifolds.frames import trajectory_frame

        return trajectory_frame(self)

    def _summary(self) -> "list[str | DataFrame]":
        from manifold_steer.manifolds.frames import reached_frame

        setting = f"{self.results['behavior'].shape[1]} waypoints, {self.setting}."
        lead = f"{setting} {self.route.summary}".strip()
        return [f"{self.manifold.name} along the {self._way}", lead, reached_frame(self)]

    @property
    def _way(self) -> str:
        """The path, with its ends if all of the inputs share them."""
        if len(self.route.coordinates) > 1:
            return f"{self.path} path"
        space = self.manifold.space
        nearest = space.nearest(self.route.coordinates[0, [0, -1]])
        start, end = (spell(space.values[index]) for index in nearest)
        return f"{self.path} path from {start} to {end}"

    def __repr__(self) -> str:
        inputs, waypoints = self.results["behavior"].shape[:2]
        shown = "1 input" if inputs == 1 else f"{inputs} inputs"
        if self.prompts:
            shown += f" ({self.prompts[0]!r:.60}{', …' if inputs > 1 else ''})"
        return (
            f"Trajectory({self.manifold.name!r}, {self._way}, {shown} × {waypoints} "
            f"waypoints, {self.setting}) {self.route.summary}"
        ).strip()
