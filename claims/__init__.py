"""The paper's claims, one file for each family."""
