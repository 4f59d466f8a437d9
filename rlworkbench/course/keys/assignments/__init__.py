"""How the assignments are checked. docs/course.md describes it."""
