"""What a study stores: its CSV files and samples, gathered from run folders and read back."""
