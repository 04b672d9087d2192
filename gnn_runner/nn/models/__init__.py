"""The built-in encoders other than EGNN. `docs/models.md` documents their arguments."""
