# An overlay on inference.yaml: score the masks against the labels, into metrics.csv.

cohort#needs_labels: true
evaluator#evaluate: true
