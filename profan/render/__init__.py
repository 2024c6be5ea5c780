"""Tables in, HTML, text and data files out. Nothing here computes a result."""
