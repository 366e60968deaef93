"""`fit --cluster`: rounds in which workers train on shards and the driver merges their updates."""
