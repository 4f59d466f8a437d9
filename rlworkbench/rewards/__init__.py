"""`Verdict` in, `Reward` out: raw components, and the stated rules that combine them."""
