"""`data fetch`: data sets from their publishers."""
