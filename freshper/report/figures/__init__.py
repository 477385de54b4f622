"""Panels, and the pages that they are set on."""
