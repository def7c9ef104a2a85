"""A claim about your own model. Run it with `pytest` in a folder that has the files it names."""

import deltaproof

SETUP = {"prompts": "train.txt", "eval_prompts": "eval.txt", "reward": "classifier:POSITIVE", "steps": 12}


def test_grpo_raises_the_reward(claim):
    """GRPO raises my model's reward."""
    runs = deltaproof.trained("model", "grpo", learning_rate=3e-3, completion_tokens=6, **SETUP)
    assert claim(runs.gain()).above(0)


def test_my_fine_tunes_are_low_rank(claim):
    """My three fine-tunes changed attention in few directions."""
    assert claim(deltaproof.checkpoints("model", "tuned-1", "tuned-2", "tuned-3").rank("attn").mean()).below(10)
