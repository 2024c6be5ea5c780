"""The HTML report's templates, styles and scripts."""
