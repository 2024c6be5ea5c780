"""Model in, tables out, as pure functions."""
