"""`xtra label`: a local page on which a user teaches parts by clicking."""
