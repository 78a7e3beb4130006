"""Blind review: pairs drawn at random among the conversations that differ, and their labels."""
