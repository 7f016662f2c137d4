"""The durable scheme's decoder, which needs no model and repairs edited words."""
