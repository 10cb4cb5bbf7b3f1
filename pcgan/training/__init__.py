"""The training loop and its parts, which take plain values and know no `Recipe`."""
