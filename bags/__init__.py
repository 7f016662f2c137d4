"""Topics: one data file each, and their loader."""

from shadowpost.bags.bag import Bag, BagError, InvalidBag
from shadowpost.bags.builder import build_bag
from shadowpost.bags.library import BagLibrary, TopicMatch
from shadowpost.bags.loader import get_custom_bag_directory, load_custom_bags, load_shipped_bags, save_bag

__all__ = [
    "Bag",
    "BagError",
    "BagLibrary",
    "InvalidBag",
    "TopicMatch",
    "build_bag",
    "get_custom_bag_directory",
    "load_custom_bags",
    "load_shipped_bags",
    "save_bag",
]
