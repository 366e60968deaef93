"""Datasets: batches of encoded rows, streamed once or stored for several epochs."""
