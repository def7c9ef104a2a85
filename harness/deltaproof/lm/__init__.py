"""Loading, sampling and scoring language models: what training and measuring both need."""
