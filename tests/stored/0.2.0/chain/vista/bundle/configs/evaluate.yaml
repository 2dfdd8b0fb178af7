# An overlay on inference.yaml: score the masks against the labels, into metrics.csv.

results#evaluate: true
cohort#needs_labels: true
