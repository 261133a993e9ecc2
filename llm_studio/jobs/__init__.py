"""The queue, its supervisor and device slots."""
