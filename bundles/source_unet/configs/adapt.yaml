# Fine-tune the 3-D model on a site's annotated slices. The better of before and after is <output_dir>/bundle.

dataset_dir: null              # the site's scans; without it, generated phantoms
output_dir: null               # default: a folder in outputs/source_unet
source_bundle: "@bundle_root"  # the model: a bundle, an nnU-Net results folder, or a list of them
nnunet_mirroring: null         # false: an nnU-Net model skips its mirror images, and is up to 8 times as fast
selection: null                # selection.csv from rugs_selection, or a list of them
annotations_dir: null          # the corrected drafts; labelled cases simulate the annotator
max_iterations: null           # default: follows the number of annotated cases
learning_rate: null            # Adam's; default: the method's own
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
sequence_order: null           # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false           # segment a case that lacks one sequence, if the model supports that
accept_cases: null             # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null            # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false               # start afresh in output_dir; files that you edited or added are kept
device: auto                   # auto, cpu, cuda or cuda:N
seed: 0                        # decides every random draw

bundle_root: {_target_: custom_components.bundling.bundle_root}
network_def:
  _target_: monai.networks.nets.DynUNet
  spatial_dims: 3
  in_channels: 4
  out_channels: 3
  kernel_size: [3, 3, 3, 3, 3]
  strides: [1, 2, 2, 2, 2]
  upsample_kernel_size: [2, 2, 2, 2]
  filters: [16, 32, 64, 128, 192]
  norm_name: batch
  act_name: [relu, {inplace: true}]
  res_block: true
model:
  _target_: custom_components.bundling.load_model
  source_bundle: "@source_bundle"
  nnunet_mirroring: "@nnunet_mirroring"
  bundle_root: "@bundle_root"
  device: "@device"
  spatial_dims: 3
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
  labels: false
annotations:
  _target_: custom_components.bundling.load_annotations
  cohort: "@cohort"
  selection: "@selection"
  annotations_dir: "@annotations_dir"
  label_scheme: "@label_scheme"
  seed: "@seed"
output:
  _target_: custom_components.bundling.RunFolder
  name: source_unet
  inputs: {model: "@model", data: "@cohort", annotations: "@annotations"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.transforms.LoadCased
      allow_missing: "@allow_missing"
      accept_cases: "@accept_cases"
      sequence_order: "@sequence_order"
      model_copes: $@model.copes_with_missing
    - {_target_: custom_components.transforms.SimulateSited, site: "@simulate_site", seed: "@seed"}
    - {_target_: custom_components.transforms.ToNetworkGridd, grid: $@model.grid}
dataset: {_target_: monai.data.Dataset, data: $@cohort.cases, transform: "@preprocessing"}
handlers: []  # further handlers, such as MONAI's
trainer:
  _target_: custom_components.workflows.FineTuning
  output: "@output"
  dataset: "@dataset"
  template: "@bundle_root"
  max_iterations: "@max_iterations"
  seed: "@seed"
  train_handlers: "@handlers"
  learning_rate: "@learning_rate"
run: [{_target_: custom_components.bundling.launch, engine: trainer}]
