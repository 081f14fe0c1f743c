"""The third host: a model node and a tool node for a graph that is written by hand."""
