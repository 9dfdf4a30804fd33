"""How many pods with security groups of their own each instance type can run. No API gives these counts.

They are the `BranchInterface` values in pkg/aws/vpc/limits.go of aws/amazon-vpc-resource-controller-k8s (Copyright
Amazon.com Inc. or its affiliates, Apache-2.0), as generated on 2025-10-06, at commit 02c28c7. Types that cannot have a
trunk and Mac types are left out. A type that is not here is taken to have no branch interfaces.
"""

import re

# A line of families, then their sizes, indented.
_TABLE = """
a1
  medium=10 large=9 xlarge=18 2xlarge=38 4xlarge=54 metal=54
c5 c5d
  large=9 xlarge=18 2xlarge=38 4xlarge=54 9xlarge=54 12xlarge=54 18xlarge=107 24xlarge=107 metal=107
c5a c5ad m5a m5ad r5a r5ad
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 24xlarge=107
c5n
  large=9 xlarge=18 2xlarge=38 4xlarge=54 9xlarge=54 18xlarge=107 metal=107
c6a m6a r6a
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 32xlarge=107 48xlarge=107
  metal=107
c6g c6gd c7g c7gd c7gn m6g m6gd m7g m7gd r6g r6gd r7g r7gd
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 metal=107
c6gn
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107
c6i c6id m6i m6id r6i r6id
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 32xlarge=107 metal=107
c6in m6idn m6in r6idn r6in
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 32xlarge=106 metal=106
c7a m7a r7a
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 32xlarge=107
  48xlarge=107 metal-48xl=107
c7i m7i r7i
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 48xlarge=107 metal-24xl=107
  metal-48xl=107
c7i-flex m7i-flex
  large=3 xlarge=8 2xlarge=18 4xlarge=34 8xlarge=54 12xlarge=114 16xlarge=107
c8g c8gd m8g m8gd r8g r8gd x8g
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 24xlarge=107 48xlarge=107
  metal-24xl=107 metal-48xl=107
c8gn r8gn
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=52 12xlarge=50 16xlarge=106 24xlarge=98 48xlarge=98
c8i m8i r8i
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=82 12xlarge=110 16xlarge=106 24xlarge=106 32xlarge=98 48xlarge=98
  96xlarge=98 metal-48xl=98 metal-96xl=98
c8i-flex m8i-flex r8i-flex
  large=3 xlarge=8 2xlarge=18 4xlarge=34 8xlarge=52 12xlarge=110 16xlarge=106
d3
  xlarge=42 2xlarge=92 4xlarge=118 8xlarge=119
d3en
  xlarge=24 2xlarge=58 4xlarge=118 6xlarge=118 8xlarge=118 12xlarge=119
dl1 p4d p4de
  24xlarge=62
dl2q p3dn
  24xlarge=107
f2
  6xlarge=84 12xlarge=114 48xlarge=107
g4ad
  xlarge=12 2xlarge=12 4xlarge=11 8xlarge=10 16xlarge=6
g4dn
  xlarge=39 2xlarge=39 4xlarge=59 8xlarge=58 12xlarge=54 16xlarge=118 metal=107
g5
  xlarge=4 2xlarge=17 4xlarge=34 8xlarge=84 12xlarge=107 16xlarge=114 24xlarge=107 48xlarge=115
g5g
  xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 16xlarge=107 metal=107
g6
  xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 24xlarge=107 48xlarge=107
g6e
  xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=112 16xlarge=107 24xlarge=102 48xlarge=82
g6f
  large=10 xlarge=18 2xlarge=38 4xlarge=54
gr6
  4xlarge=54 8xlarge=84
gr6f
  4xlarge=54
i3
  metal=120
i3en
  large=5 xlarge=12 2xlarge=28 3xlarge=38 6xlarge=54 12xlarge=54 24xlarge=107 metal=107
i4g im4gn
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 16xlarge=107
i4i
  xlarge=6 2xlarge=26 4xlarge=52 8xlarge=112 12xlarge=112 16xlarge=120 24xlarge=105 32xlarge=120 metal=120
i7i
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=84 16xlarge=107 24xlarge=107 48xlarge=107 metal-24xl=107
  metal-48xl=107
i7ie
  large=19 xlarge=27 2xlarge=27 3xlarge=27 6xlarge=54 12xlarge=54 18xlarge=107 24xlarge=107 48xlarge=107 metal-24xl=107
  metal-48xl=107
i8g
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 24xlarge=107 48xlarge=107 metal-24xl=107
i8ge
  large=19 xlarge=27 2xlarge=27 3xlarge=25 6xlarge=52 12xlarge=50 18xlarge=106 24xlarge=106 48xlarge=98 metal-24xl=106
  metal-48xl=98
inf1
  xlarge=38 2xlarge=38 6xlarge=54 24xlarge=111
inf2
  xlarge=18 8xlarge=84 24xlarge=107 48xlarge=107
is4gen
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54
m5 r5
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 24xlarge=107 metal=120
m5d m5dn m5n r5b r5d r5dn r5n
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 24xlarge=107 metal=107
m5zn
  large=13 xlarge=29 2xlarge=62 3xlarge=92 6xlarge=114 12xlarge=107 metal=107
p5
  4xlarge=58 48xlarge=120
p5e p5en p6-b200
  48xlarge=120
r7iz
  large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=84 12xlarge=114 16xlarge=107 32xlarge=107 metal-16xl=107
  metal-32xl=107
r8gb
  medium=4 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=52 12xlarge=50 16xlarge=106 24xlarge=98
trn1
  2xlarge=17 32xlarge=82
trn1n
  32xlarge=120
u-3tb1
  56xlarge=6
u7i-12tb
  224xlarge=107
u7i-6tb u7i-8tb
  112xlarge=107
u7in-16tb u7in-24tb u7in-32tb
  224xlarge=106
vt1
  3xlarge=38 6xlarge=54 24xlarge=107
x2gd
  medium=10 large=9 xlarge=18 2xlarge=38 4xlarge=54 8xlarge=54 12xlarge=54 16xlarge=107 metal=107
x2idn
  16xlarge=107 24xlarge=107 32xlarge=107 metal=107
x2iedn
  xlarge=11 2xlarge=27 4xlarge=54 8xlarge=114 16xlarge=107 24xlarge=107 32xlarge=107 metal=107
x2iezn
  2xlarge=62 4xlarge=114 6xlarge=114 8xlarge=114 12xlarge=107 metal=107
z1d
  large=13 xlarge=28 2xlarge=58 3xlarge=54 6xlarge=54 12xlarge=107 metal=107
"""

BRANCH_INTERFACES: dict[str, int] = {
    f"{family}.{size}": int(count)
    for families, sizes in re.findall(r"(\S.*)\n((?: .*\n)+)", _TABLE)
    for family in families.split()
    for size, count in re.findall(r"(\S+)=(\d+)", sizes)
}
