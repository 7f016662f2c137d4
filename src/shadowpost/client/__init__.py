"""What front ends know of an engine. Nothing here imports a model library."""
