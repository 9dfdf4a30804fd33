BRANCH_INTERFACES = {"m5.large": 9, "m5.xlarge": 18}
