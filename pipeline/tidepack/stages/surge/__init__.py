"""Surge: a pod leaves its node only once its successor is Ready."""
