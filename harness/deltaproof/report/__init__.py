"""The report, as terminal text, JSON, Markdown and HTML. Never imports torch."""
