"""The format: keys, shares and their encryption. Nothing here needs the model."""
