"""The checks of `shadowpost doctor`."""
