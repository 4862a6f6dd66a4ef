"""Image files and their pixels, with no knowledge of datasets."""
