"""The instruments, for anyone's checkpoints: read from their files one tensor at a time."""
