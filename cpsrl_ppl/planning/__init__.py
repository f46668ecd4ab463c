"""Solving MDPs, and describing their structure."""
