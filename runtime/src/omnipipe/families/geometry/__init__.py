"""How pictures are sized, tiled and positioned, and which frames are seen."""
