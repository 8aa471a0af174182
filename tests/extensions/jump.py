"""A new path, as a user would add one."""

import manifold_steer as ms


class Jump(ms.Path):
    name = "jump"
    meaning = "waits at the start for half of the way, and then at the end"

    def route(self, trip):
        half = trip.waypoints // 2
        ends = [0] * half + [-1] * (trip.waypoints - half)
        return ms.Route(trip.points[:, ends], trip.coordinates)
