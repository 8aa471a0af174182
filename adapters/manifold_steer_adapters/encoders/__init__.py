"""Hugging Face models that see their whole input at once: of text, images or speech."""
