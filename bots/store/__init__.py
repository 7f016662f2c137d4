"""The service's database. Each module holds the queries on one group of tables, as functions that take a `Db`."""

from shadowpost.bots.store.database import Db, Store
from shadowpost.bots.store.master_key import StoreError

__all__ = ["Db", "Store", "StoreError"]
