"""What only the chapters need: their checks, figures and sliders."""
