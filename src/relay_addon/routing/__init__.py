"""Combos: the enrolled accounts, their refresh, and the choice among them."""
