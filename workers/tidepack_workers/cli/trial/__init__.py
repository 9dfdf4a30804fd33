"""`tidepack doctor --launch`: one node's whole life, as a trial.

The command works with the user's own Kubernetes permissions, so a reader cannot launch anything. `quote` and
`diagnosis` run in a launch worker, which has the prices and the AWS role.
"""
