"""Looking into a net: its layers and shapes, where its time goes, and whether it computes what it should."""
