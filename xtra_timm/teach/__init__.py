"""From a user's marks to a model: parts taught by labels or clicks, and names given to factors."""
