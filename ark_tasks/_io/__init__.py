"""The I/O port and its two adapters. Only this package touches sockets, threads or time."""
