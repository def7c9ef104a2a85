"""From a recipe to a checkpoint. Only `recipes` is free of torch."""
