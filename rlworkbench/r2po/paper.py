"""Figures that the paper reports, for gpt-oss:20b and 100 iterations. None was measured here."""

import pandas as pd

MEAN_RETURNS = pd.DataFrame.from_dict(
    {
        "CartPole-v1": (253, 217, 432, 475),
        "MountainCar-v0": (-196, -200, -163, -148),
        "MountainCarContinuous-v0": (18, 82, -30, 82),
        "InvertedPendulum-v5": (310, 24, 194, 756),
        "InvertedDoublePendulum-v5": (87, 86, 100, 159),
        "Swimmer-v5": (162, 45, 110, 260),
        "Pong": (1.22, 1.02, 1.83, 2.51),
        "FrozenLake-v1": (0.37, 0.02, 0.63, 0.62),
        "Maze": (0.76, 0.83, 0.82, 0.83),
        "Nim": (-0.25, 0.01, 0.63, 0.61),
    },
    orient="index",
    columns=["ProPS+", "best SB3", "ThreeTraj", "R2PO"],
).rename_axis("environment")
