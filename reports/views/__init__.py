"""View models: what each page says, chosen and worded from stored results."""
