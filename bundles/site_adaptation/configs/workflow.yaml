# The whole way: masks by test-time adaptation, selection, a stop for annotation and, when run again, adaptation and
# final masks. Finished stages are kept; a stage whose inputs or settings have changed is done again.

dataset_dir: null         # the site's scans; without it, generated phantoms with simulated annotation
annotations_dir: null     # the corrected drafts; default: <output_dir>/annotations. Labelled cases simulate them
output_dir: null          # default: outputs/site_adaptation/<fingerprint of the scans and the selection's settings>
volume_bundle: null       # the 3-D model's bundle folder; default: vista_tta's own
slice_bundle: null        # the 2-D model's bundle folder; default: sfada_net's own
method: vista             # the test-time adaptation
selector: rugs            # any method of rugs_selection
budget: 0.05              # a fraction of the slices that hold brain, a count, or all
max_iterations: null      # of Mean Teacher; default: that of adapt.yaml
unsupervised_weight: null # likewise
output_scheme: brats2023  # the values written in masks and drafts
label_scheme: null        # what label values mean; default: from dataset.json, or names and values
sequence_order: null      # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false      # use a case that lacks one sequence, if the model copes
simulate_site: null       # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false          # repeat what is finished, and replace the results in output_dir
device: auto              # auto, cpu, cuda or cuda:N
seed: 0                   # decides every random draw

bundle_root:
  _target_: custom_components.bundling.bundle_root
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
  labels: false
output:
  _target_: custom_components.bundling.RunFolder
  name: site_adaptation
  inputs: {data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
  stages_share: [slice_bundle, selector, budget, output_scheme, allow_missing, simulate_site, seed]
chain:
  _target_: custom_components.bundling.SiteAdaptation
  output: "@output"
  bundle_root: "@bundle_root"
  cohort: "@cohort"
  annotations_dir: "@annotations_dir"
  shared:
    dataset_dir: "@dataset_dir"
    label_scheme: "@label_scheme"
    sequence_order: "@sequence_order"
    allow_missing: "@allow_missing"
    simulate_site: "@simulate_site"
    overwrite: "@overwrite"
    device: "@device"
    seed: "@seed"
  vista: {source_bundle: "@volume_bundle", method: "@method", output_scheme: "@output_scheme"}
  selection: {source_bundle: "@slice_bundle", method: "@selector", budget: "@budget", output_scheme: "@output_scheme"}
  adaptation:
    source_bundle: "@slice_bundle"
    max_iterations: "@max_iterations"
    unsupervised_weight: "@unsupervised_weight"
  final: {output_scheme: "@output_scheme"}

run:
  - _target_: custom_components.bundling.launch
    engine: chain
