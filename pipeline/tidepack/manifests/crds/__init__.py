"""Readers and definitions for NodePools, EC2NodeClasses and NodeClaims."""
