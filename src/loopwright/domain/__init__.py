"""Data and pure decisions. Nothing here touches the outside world."""
