"""What runs keep on disk, readable without torch."""
