"""The judges that are programs: one module a kind, named after it, with `judge(settings, comparisons, place)`."""
