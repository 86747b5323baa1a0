# The README's table: `report results/published --table results/table.yaml`.
suite: domains
caption: Final recall on five real domains, with CLIP B/32.
columns: [R@1, F@1: Forgetting, retention, n]
