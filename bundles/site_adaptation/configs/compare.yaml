# Compare ways of spending annotation on a labelled cohort, cross-validated by case. Annotation is simulated.

dataset_dir: null         # labelled cases; without it, generated phantoms
output_dir: null          # default: outputs/site_adaptation_compare/<fingerprint>; finished trials are kept
slice_bundle: null        # the 2-D model's bundle folder; default: sfada_net's own
methods: [source_only, random, rugs, full]  # the first is the baseline; or {label: {method: rugs, budget: 0.1}, ...}
seeds: 1                  # a count or a list
folds: 3                  # each is scored by models adapted on the others
budget: 0.05              # a fraction of the slices that hold brain, or a count
max_iterations: null      # of adaptation; default: that of adapt.yaml
label_scheme: null        # what label values mean; default: from dataset.json, or names and values
sequence_order: null      # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false      # use a case that lacks one sequence, if the model copes
simulate_site: null       # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false          # repeat what is finished, and replace the results in output_dir
device: auto              # auto, cpu, cuda or cuda:N
seed: 0                   # the first seed, where seeds is a count

bundle_root:
  _target_: custom_components.bundling.bundle_root
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
output:
  _target_: custom_components.bundling.RunFolder
  name: site_adaptation_compare
  inputs: {data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
  stages_share: [slice_bundle, folds, budget, max_iterations, simulate_site]
design:
  _target_: custom_components.studies.AnnotationDesign
  bundle_root: "@bundle_root"
  cohort: "@cohort"
  folds: "@folds"
  shared:
    dataset_dir: "@dataset_dir"
    label_scheme: "@label_scheme"
    sequence_order: "@sequence_order"
    allow_missing: "@allow_missing"
    simulate_site: "@simulate_site"
    overwrite: "@overwrite"
    device: "@device"
  defaults:
    source_bundle: "@slice_bundle"
    budget: "@budget"
    selection: {}
    adaptation: {max_iterations: "@max_iterations"}
study:
  _target_: custom_components.studies.Study
  output: "@output"
  cohort: "@cohort"
  design: "@design"
  methods: "@methods"
  seeds: "@seeds"
  first_seed: "@seed"
  folds: "@folds"

run:
  - _target_: custom_components.bundling.launch
    engine: study
