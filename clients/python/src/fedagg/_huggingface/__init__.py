"""Hugging Face folders. None of this imports a Hugging Face library."""
