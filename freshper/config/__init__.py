"""What to run: settings, methods, run specs and studies. No torch."""
