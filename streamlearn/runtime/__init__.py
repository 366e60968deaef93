"""Threads, files, resource limits, progress, executors, and the kernel compiler."""
