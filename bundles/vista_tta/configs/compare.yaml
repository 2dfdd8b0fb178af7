# Compare test-time adaptation methods on a labelled cohort. The labels only score.

dataset_dir: null         # labelled cases; without it, generated phantoms
output_dir: null          # default: outputs/vista_tta_compare/<fingerprint>; finished trials are kept
source_bundle: null       # the model's bundle folder; default: this one
methods: [none, vista_paper, vista]  # the first is the baseline; or a preset's name; or {label: {key: value}, ...}
seeds: 3                  # a count or a list; each gives the stream another order
folds: 1                  # the number of separate streams that the cases are split into
label_scheme: null        # what label values mean; default: from dataset.json, or names and values
sequence_order: null      # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false      # use a case that lacks one sequence, if the model supports that
accept_cases: null        # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null       # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false          # repeat what is finished, and replace the results in output_dir
device: auto              # auto, cpu, cuda or cuda:N
seed: 0                   # the first seed, where seeds is a count

presets:
  table1: [none, norm, tent, eata, come, vptta, pass, testfit, membn, smart, vista_paper, vista]
  table2:
    none: {}
    pl_only: {method: vista_paper, lfccs: false, ugps: false, consistency_loss: false, variance_gate: false}
    cons_only: {method: vista_paper, pseudo_label_loss: false, variance_gate: false}
    no_gate: {method: vista_paper, variance_gate: false}
    no_ugps: {method: vista_paper, ugps: false}
    no_lfccs: {method: vista_paper, lfccs: false}
    vista_paper: {}
  parts:
    none: {}
    vista: {}
    no_input_correction: {method: vista, inferer#input_correction: false}
    no_gate: {method: vista, variance_gate: false}
    no_degradation: {method: vista, consistency_loss: false}
    no_self_training: {method: vista, inferer#self_training: false}

bundle_root: {_target_: custom_components.bundling.bundle_root}
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
  needs_labels: true
output:
  _target_: custom_components.bundling.RunFolder
  name: vista_tta_compare
  inputs: {data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
  stages_share: [source_bundle, folds, simulate_site]
design:
  _target_: custom_components.studies.StreamDesign
  bundle_root: "@bundle_root"
  shared:
    dataset_dir: "@dataset_dir"
    label_scheme: "@label_scheme"
    sequence_order: "@sequence_order"
    allow_missing: "@allow_missing"
    accept_cases: "@accept_cases"
    simulate_site: "@simulate_site"
    overwrite: "@overwrite"
    device: "@device"
    source_bundle: "@source_bundle"
study:
  _target_: custom_components.studies.Study
  output: "@output"
  cohort: "@cohort"
  design: "@design"
  methods: "@methods"
  presets: "@presets"
  seeds: "@seeds"
  first_seed: "@seed"
  folds: "@folds"
run: [{_target_: custom_components.bundling.launch, engine: study}]
