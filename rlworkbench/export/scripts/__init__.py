"""Copied as they are into an export. Everything that a user chose is in the data beside them."""
