"""Estimates as functions of row weights. Arrays only: no column names, no data frames."""
