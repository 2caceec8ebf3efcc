"""What every layer uses: layouts, dtypes, limits, the cache and optional packages."""
