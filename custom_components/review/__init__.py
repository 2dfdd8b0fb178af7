"""A local web page over a site's records: review masks, correct slices, and adapt.

``command``, ``guard`` and ``routes`` import neither torch nor MONAI, so the page is up before those have loaded.
"""
