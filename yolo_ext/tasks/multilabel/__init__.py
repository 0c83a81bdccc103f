"""Classification by several binary attributes."""
