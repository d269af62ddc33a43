"""Reading and writing video through PyAV. Nothing here knows of graphs."""
