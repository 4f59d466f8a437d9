"""R2PO (arXiv 2605.08315): a language model searches for a small control policy."""
