"""Storing a matrix in fewer bits: schemes, rounding and calibration."""
