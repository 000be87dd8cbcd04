"""The loop that carries plans out."""
