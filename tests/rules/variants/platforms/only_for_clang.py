"""Frozen only into the payload for the platform :clang."""
