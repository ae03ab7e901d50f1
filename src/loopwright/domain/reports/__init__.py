"""A run, or a span of runs, as a page or as Markdown."""
