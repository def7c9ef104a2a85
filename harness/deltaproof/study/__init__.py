"""What a claim is written in: groups of runs, and lazy quantities over their measurements."""
