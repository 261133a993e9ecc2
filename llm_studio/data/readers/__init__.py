"""Files and Hub datasets -> tables."""
