"""A package, so that its tests can share one browser, and end it before other tests need an event loop."""
