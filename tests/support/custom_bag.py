"""Sample input for `bags.build_bag`."""

POSTS = "The hive was calm today and the queen is laying well.\nWe caught a swarm in the tree behind the shed."
WORDS = "hive queen swarm honey comb frames brood drones nectar smoker"
