"""The column schemas and value types that the layers exchange."""
