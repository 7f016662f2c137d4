"""Launch configurations. They change speed only, never a result. `python -m lab.gpu_tuning` measures candidates."""

from typing import NamedTuple


class ProductTile(NamedTuple):
    outputs: int
    rows: int
    inputs: int
    splits: int
    warps: int
    stages: int
    prefetch: bool = True


class RowTile(NamedTuple):
    """For a kernel whose program covers one row. `block` is how many positions attention handles at a time."""

    warps: int
    block: int = 0
    prefetch: bool = False


# By operation, and then by the largest row count that the tile serves. Its rows divide every batch size that it serves.
PRODUCT_TILES: dict[str, dict[int, ProductTile]] = {
    "heads": {
        16: ProductTile(16, 8, 256, 4, 4, 2),
        64: ProductTile(64, 8, 256, 1, 4, 4),
        512: ProductTile(64, 32, 128, 1, 4, 4),
    },
    "out": {
        16: ProductTile(16, 8, 256, 4, 4, 2),
        64: ProductTile(64, 8, 256, 1, 4, 4),
        512: ProductTile(64, 32, 128, 1, 4, 4),
    },
    "gate": {
        16: ProductTile(16, 8, 256, 4, 4, 2),
        64: ProductTile(64, 16, 256, 1, 4, 4),
        512: ProductTile(64, 64, 128, 1, 4, 4),
    },
    "down": {
        16: ProductTile(16, 8, 256, 4, 4, 4),
        64: ProductTile(64, 8, 256, 1, 4, 4),
        512: ProductTile(64, 32, 128, 1, 4, 4),
    },
    "logits": {
        16: ProductTile(64, 8, 256, 1, 4, 3),
        64: ProductTile(64, 32, 128, 1, 4, 3),
        512: ProductTile(64, 64, 128, 1, 4, 3),
    },
}
ROW_TILES: dict[str, dict[int, RowTile]] = {
    "attention": {32: RowTile(8, 256, True), 512: RowTile(4, 128)},
    "normalise": {512: RowTile(4)},
    "quantise_heads": {512: RowTile(4)},
    "quantise_gate": {512: RowTile(16)},
}


def select_tile[T](tiles: dict[int, T], row_count: int) -> T:
    return tiles[min(limit for limit in tiles if limit >= row_count)]
