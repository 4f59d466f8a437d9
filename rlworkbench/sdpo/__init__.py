"""SDPO (Hübotter et al. 2026): the model, shown a reprompt, teaches the model without one."""
