"""Problems, their splits, and the readers for users' own files."""
