"""Makes the notebooks in this folder a part of the installed package."""
