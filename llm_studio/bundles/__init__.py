"""Bundles: folders that train on another machine, and the runs that come back from them."""
