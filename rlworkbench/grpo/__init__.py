"""GRPO and its relatives: advantages, losses and the objectives built from them."""
