"""Exact, re-checkable fairness verification of decision trees and tree ensembles."""
