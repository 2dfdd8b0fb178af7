# Segment scans slice by slice with SFADA-Net.

dataset_dir: null              # the folder of cases, or a data list; without it, generated phantoms
output_dir: null               # default: a folder in outputs/sfada_net
source_bundle: "@bundle_root"  # the bundle folder whose model is used
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
output_scheme: brats2023       # the values written in the masks
remove_specks: null            # false keeps the small parts that the model doubts, as the papers do
sequence_order: null           # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false           # segment a case that lacks one sequence, if the model supports that
accept_cases: null             # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null            # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false               # start afresh in output_dir; files that you edited or added are kept
redo: false                    # make the earlier masks again, with the model as it is now
device: auto                   # auto, cpu, cuda or cuda:N
seed: 0                        # decides every random draw

bundle_root: {_target_: custom_components.bundling.bundle_root}
network_def:
  _target_: custom_components.networks.SFADANet
  in_channels: 4
  out_channels: 4
  width: 12
model:
  _target_: custom_components.bundling.load_model
  source_bundle: "@source_bundle"
  bundle_root: "@bundle_root"
  device: "@device"
  spatial_dims: 2
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
output:
  _target_: custom_components.bundling.RunFolder
  name: sfada_net
  inputs: {model: "@model", data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"
  redo: "@redo"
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
inferer: $@model.inferer()
postprocessing:  # MONAI's transforms may follow ToMaskd, on the key pred
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: custom_components.transforms.ToMaskd, output_scheme: "@output_scheme", remove_specks: "@remove_specks"}
handlers: []  # MONAI's handlers get each case on ITERATION_COMPLETED
evaluator:
  _target_: custom_components.workflows.segmentation
  output: "@output"
  dataset: "@dataset"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"
  output_scheme: "@output_scheme"
  title: Segmentation by SFADA-Net
run: [{_target_: custom_components.bundling.launch, engine: evaluator}]

# For MONAI Label: the options in its client, and its reply.
displayable_configs:
  sequence_order: ""
post_transforms:
  _target_: monai.transforms.Compose
  transforms: [{_target_: custom_components.label_app.ToReplyd, remove_specks: "@remove_specks", sure: $@model.sure}]
