"""The device that an interpreter runs on."""
