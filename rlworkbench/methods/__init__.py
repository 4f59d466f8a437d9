"""The mathematics: advantages, losses and the objectives built from them."""
