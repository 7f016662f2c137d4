"""The rules of vaults. A function that writes through a `Db` runs in the caller's transaction."""
