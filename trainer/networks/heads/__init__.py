"""The heads. Each file has one subclass of `Head`, which it also names `HEAD`."""
