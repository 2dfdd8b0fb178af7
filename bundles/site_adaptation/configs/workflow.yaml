# The whole way: masks by test-time adaptation, selection, a stop for annotation and, when run again, adaptation and
# final masks. Run it again at any time: new scans and annotations are taken in.

dataset_dir: null         # the site's scans; without it, generated phantoms with simulated annotation
annotations_dir: null     # the corrected drafts; default: <output_dir>/annotations. Labelled cases simulate them
output_dir: null          # default: a folder in outputs/site_adaptation
volume_bundle: null       # the 3-D model: a bundle, an nnU-Net results folder, or a list; default: vista_tta's own
nnunet_mirroring: null    # false: an nnU-Net model skips its mirror images, and is up to 8 times as fast
slice_bundle: null        # a 2-D model's folder, such as sfada_net: adapt that by Mean Teacher, as the paper does
method: vista             # the test-time adaptation
selector: rugs            # any method of rugs_selection
budget: null              # a fraction of the slices, a count, or all; default: one a case, or with slice_bundle 0.05
round: null               # set to the next round's number to choose more slices
max_iterations: null      # of adaptation on the annotations; default: that of adapt.yaml
unsupervised_weight: null # of Mean Teacher, with slice_bundle
output_scheme: brats2023  # the values written in masks and drafts
remove_specks: null       # false keeps the small parts that the model doubts, as the papers do
label_scheme: null        # what label values mean; default: from dataset.json, or names and values
sequence_order: null      # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false      # use a case that lacks one sequence, if the model supports that
accept_cases: null        # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null       # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false          # start afresh in output_dir; files that you edited or added are kept
redo: false               # make the earlier masks again, with the model as it is now
device: auto              # auto, cpu, cuda or cuda:N
seed: 0                   # decides every random draw

bundle_root: {_target_: custom_components.bundling.bundle_root}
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
  redo: "@redo"
  stages_share: [output_scheme, simulate_site]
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
    accept_cases: "@accept_cases"
    nnunet_mirroring: "@nnunet_mirroring"
    device: "@device"
    seed: "@seed"
  vista:
    source_bundle: "@volume_bundle"
    method: "@method"
    output_scheme: "@output_scheme"
    remove_specks: "@remove_specks"
  selection:
    method: "@selector"
    budget: "@budget"
    round: "@round"
    output_scheme: "@output_scheme"
    remove_specks: "@remove_specks"
  adaptation:
    source_bundle: "@slice_bundle"
    max_iterations: "@max_iterations"
    unsupervised_weight: "@unsupervised_weight"
  final: {output_scheme: "@output_scheme", remove_specks: "@remove_specks"}
run: [{_target_: custom_components.bundling.launch, engine: chain}]
