# Segment scans slice by slice with SFADA-Net.

dataset_dir: null              # the folder of cases, or a data list; without it, generated phantoms
output_dir: null               # default: outputs/sfada_net/<fingerprint of inputs and settings>
source_bundle: "@bundle_root"  # the bundle folder whose model is used
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
output_scheme: brats2023       # the values written in the masks
sequence_order: null           # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false           # segment a case that lacks one sequence, if the model copes
simulate_site: null            # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false               # replace the results in output_dir
device: auto                   # auto, cpu, cuda or cuda:N
seed: 0                        # decides every random draw

bundle_root:
  _target_: custom_components.bundling.bundle_root
network_def:
  _target_: custom_components.networks.SFADANet
  in_channels: 4
  out_channels: 4
  width: 2
  mamba: none
  dpmkc: false
torch_device:
  _target_: custom_components.bundling.pick_device
  device: "@device"
model:
  _target_: custom_components.bundling.load_model
  source_bundle: "@source_bundle"
  device: "@torch_device"
  spatial_dims: 2
  bundle_root: "@bundle_root"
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

preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.transforms.LoadCased
      allow_missing: "@allow_missing"
      model_copes: $@model.copes_with_missing
      sequence_order: "@sequence_order"
    - _target_: custom_components.transforms.SimulateSited
      site: "@simulate_site"
      seed: "@seed"
    - _target_: custom_components.transforms.ToNetworkGridd
      grid: $@model.grid
dataset:
  _target_: monai.data.Dataset
  data: $@cohort.cases
  transform: "@preprocessing"
inferer:
  _target_: custom_components.networks.AxialInferer
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.transforms.ToMaskd
      output_scheme: "@output_scheme"

results:
  _target_: custom_components.handlers.SegmentationResults
  output: "@output"
  cohort: "@cohort"
  output_scheme: "@output_scheme"
  title: Segmentation by SFADA-Net
handlers:
  - "@results"
  - _target_: custom_components.handlers.Resume
    output: "@output"
  - _target_: custom_components.handlers.Progress
    label: segmenting
    unit: case
evaluator:
  _target_: custom_components.handlers.CaseEvaluator
  device: "@torch_device"
  dataset: "@dataset"
  network: $@model.network
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"

# For MONAI Label: the options in its client, and its reply.
displayable_configs:
  sequence_order: ""
post_transforms:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.label_app.ToReplyd

run:
  - _target_: custom_components.bundling.launch
    engine: evaluator
