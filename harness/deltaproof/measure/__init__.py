"""From a checkpoint to measurements. Only `specs` and `records` are free of torch."""
