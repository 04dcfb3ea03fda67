"""Programs that the groups start as servers and clients."""
