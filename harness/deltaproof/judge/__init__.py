"""From numbers to estimates and verdicts, with numpy and scipy alone."""
