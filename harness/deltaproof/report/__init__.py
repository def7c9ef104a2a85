"""From verdicts to the terminal, Markdown, HTML and JSON. Never imports torch."""
