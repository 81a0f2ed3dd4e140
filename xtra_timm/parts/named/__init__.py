"""Models whose maps are a user's named parts: from a few labelled pictures, or from names given to factors."""
