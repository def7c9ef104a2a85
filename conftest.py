"""Joins the claims to the harness and to this study's fixtures."""

pytest_plugins = ["deltaproof.plugin.study", "fixtures.plugin"]

# `pytest -k rank1` means the claims. The harness's own tests run when their folder is named.
collect_ignore = ["examples", "fixtures", "harness"]
