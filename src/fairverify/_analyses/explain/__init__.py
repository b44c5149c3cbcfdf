"""The paper's method for forests: the explanation model."""
