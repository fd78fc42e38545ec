"""Data files that ship in the wheel, importable as `qe_mtl_nb.assets`."""
