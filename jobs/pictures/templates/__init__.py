"""The report's Jinja templates: a package, so that a wheel holds them."""
