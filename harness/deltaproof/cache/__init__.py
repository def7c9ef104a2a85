"""The content-addressed cache: stages, their keys, the lock file and exports. Never imports torch."""
