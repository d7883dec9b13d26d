"""Fusion methods: arrays in, arrays out."""
