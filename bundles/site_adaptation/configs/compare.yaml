# Compare ways of spending annotation on a labelled cohort, cross-validated by case. Annotation is simulated.

dataset_dir: null         # labelled cases; without it, generated phantoms
output_dir: null          # default: outputs/site_adaptation_compare/<fingerprint>; finished trials are kept
volume_bundle: null       # the 3-D model's bundle folder; default: source_unet's own
slice_bundle: null        # a 2-D model's folder, to adapt in its place; the presets use sfada_net's own
methods: [source_only, random, rugs, full]  # the first is the baseline; or a preset's name; or {label: {key: value}}
common: null              # settings for every method, such as {training: {slices_per_case: 4}}
seeds: 1                  # a count or a list
folds: 3                  # each is scored by models adapted on the others; 1 scores the site's own cases
budget: null              # a fraction of the slices, or a count; default: as in workflow.yaml
max_iterations: null      # of adaptation; default: that of adapt.yaml
max_epochs: null          # of training, for target_only and for backbones; default: that of train.yaml
source_dir: null          # labelled cases of the source, for the methods that have a backbone to train
label_scheme: null        # what label values mean; default: from dataset.json, or names and values
sequence_order: null      # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false      # use a case that lacks one sequence, if the model supports that
accept_cases: null        # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null       # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false          # repeat what is finished, and replace the results in output_dir
device: auto              # auto, cpu, cuda or cuda:N
seed: 0                   # the first seed, where seeds is a count

presets:
  table2:
    [source_only, dpl, upl, urpc, abd, random, least_confidence, coreset, stdr, ugtst, rugs_paper, rugs, target_only, full]
  table8:
    pseudo_labels: {}
    entropy: {}
    rua: {}
    rugs: {}
    rugs_paper: {}
  budget:
    source_only: {}
    rugs: {sweep: {budget: [0.01, 0.05, 0.1]}}
  pool_size:
    source_only: {}
    rugs_paper: {sweep: {selection#selector#candidate_factor: [1, 3, 5, 7, 9]}}
  alpha:
    source_only: {}
    rugs: {sweep: {selection#selector#alpha: [0.1, 0.3, 0.5, 0.7, 0.9, 1]}}
  backbones:
    rugs: {sweep: {backbone: [sfada_net, unet, unetr, swin_unetr, trans_att_unet, vm_unet, swin_umamba]}}
  modules:
    source_only:
      backbone: sfada_net
      sweep: {training#network_def#dpmkc: [false, true], training#network_def#mamba: [none, plain, sapm]}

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
  name: site_adaptation_compare
  inputs: {data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
  stages_share: [volume_bundle, slice_bundle, folds, budget, max_iterations, simulate_site]
design:
  _target_: custom_components.studies.AnnotationDesign
  bundle_root: "@bundle_root"
  cohort: "@cohort"
  folds: "@folds"
  source_dir: "@source_dir"
  volume_bundle: "@volume_bundle"
  common: "@common"
  published: $@methods in list(@presets)
  shared:
    dataset_dir: "@dataset_dir"
    label_scheme: "@label_scheme"
    sequence_order: "@sequence_order"
    allow_missing: "@allow_missing"
    accept_cases: "@accept_cases"
    simulate_site: "@simulate_site"
    overwrite: "@overwrite"
    device: "@device"
  defaults:
    source_bundle: "@slice_bundle"
    budget: "@budget"
    training: {max_epochs: "@max_epochs"}
    adaptation: {max_iterations: "@max_iterations"}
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
