"""Token files and packed examples, as rows for a language model."""
