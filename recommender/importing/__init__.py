"""Files to finished visits."""
