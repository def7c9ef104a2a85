"""Re-run claims about what alignment training does to a model's weights."""
