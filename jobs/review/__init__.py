"""The page on which people check and correct the segments that `fsar detect` found."""
