"""Results on disk: the batch job and its folder, tables, cut-outs, searches and pages."""
