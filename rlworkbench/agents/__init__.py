"""Agents: episodes with tools, their credit, and curricula."""
