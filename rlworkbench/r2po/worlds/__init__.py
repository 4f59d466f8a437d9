"""The ten environments, their policies, and playing episodes in them."""
