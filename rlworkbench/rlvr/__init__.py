"""RLVR: verifiers give a `Verdict`, and a stated rule maps it to a `Reward`."""
