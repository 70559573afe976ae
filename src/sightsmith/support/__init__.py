"""The helpers that every package uses: errors, options, files, the cache, the hub, the terminal and pages."""
