"""Text in, `Verdict` out."""
