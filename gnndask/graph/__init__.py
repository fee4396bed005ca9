"""The graph, its store on disk, node order, partitions and halos."""
