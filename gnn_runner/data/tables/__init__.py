"""The pipeline for custom tables: reading, schema inference, splitting, encoding and graph construction."""
