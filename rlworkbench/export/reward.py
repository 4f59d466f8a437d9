"""An export's reward, which is in `job`."""

from rlworkbench.export.job import load_reward as load_reward
