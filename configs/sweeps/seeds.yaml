about: How far runs of one config differ by chance. A gap between two arms means little unless it is wider than this.
seeds: [0, 1, 2, 3, 4]
