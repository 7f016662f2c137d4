"""The handlers of /vault, one flow per module. Their rules are in `shadowpost.bots.services.vaults`."""
