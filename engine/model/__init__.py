"""The exact model: a language model evaluated in integers, so that every machine gets the same bits."""
