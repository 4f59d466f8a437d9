"""The exercises' answer keys. Students should read no further."""
