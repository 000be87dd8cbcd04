"""Pure right-sizing: usage histograms, recommendations and HPA specs."""
