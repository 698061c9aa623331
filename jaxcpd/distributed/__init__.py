"""Meshes, consensus and processes. Other packages see only an `Executor`."""
