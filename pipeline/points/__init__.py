"""Choose the points to track: cluster the patches, and spread points over each cluster."""
