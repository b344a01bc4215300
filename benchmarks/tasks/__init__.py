"""Digits and Catch: the bundled models, their rivals, and training on folders."""
