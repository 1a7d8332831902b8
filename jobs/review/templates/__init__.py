"""The review page's template, style and scripts: a package, so that a wheel holds them."""
