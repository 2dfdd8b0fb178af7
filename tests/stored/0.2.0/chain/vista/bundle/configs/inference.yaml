# Adapt the 3-D source model to a site while it segments. No labels are needed.

dataset_dir: null              # the folder of cases, or a data list; without it, generated phantoms
output_dir: null               # default: outputs/vista_tta/<fingerprint of inputs and settings>
source_bundle: "@bundle_root"  # the bundle folder whose model is used
method: vista                  # vista, vista_paper (as published), none, or one of those in displayable_configs
episodic: false                # start from the source model for every case, rather than carry on
steps: null                    # updates for each case; null, here and below, is the method's own value
learning_rate: null            # Adam's
lfccs: null                    # false: without the low-frequency view
ugps: null                     # false: without the uncertain-patch view
pseudo_label_loss: null        # false: without self-training
consistency_loss: null         # false: without consistency across the views
variance_gate: null            # false: keep the pseudo-labels on which the views disagree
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
  _target_: monai.networks.nets.UNet
  spatial_dims: 3
  in_channels: 4
  out_channels: 3
  channels:
  - 6
  - 10
  strides:
  - 2
  num_res_units: 2
  norm: batch
  act: relu
torch_device:
  _target_: custom_components.bundling.pick_device
  device: "@device"
model:
  _target_: custom_components.bundling.load_model
  source_bundle: "@source_bundle"
  device: "@torch_device"
  spatial_dims: 3
  bundle_root: "@bundle_root"
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
output:
  _target_: custom_components.bundling.RunFolder
  name: vista_tta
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
  _target_: custom_components.label_app.Stream
  model: "@model"
  method: "@method"
  chosen: "@displayable_configs#method"
  episodic: "@episodic"
  steps: "@steps"
  learning_rate: "@learning_rate"
  lfccs: "@lfccs"
  ugps: "@ugps"
  pseudo_label_loss: "@pseudo_label_loss"
  consistency_loss: "@consistency_loss"
  variance_gate: "@variance_gate"
  seed: "@seed"
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.transforms.ToMaskd
      output_scheme: "@output_scheme"

results:
  _target_: custom_components.handlers.SegmentationResults
  output: "@output"
  cohort: "@cohort"
  title: Segmentation with test-time adaptation
handlers:
  - "@results"
  - _target_: custom_components.handlers.AdaptedBundle
    output: "@output"
    bundle_root: "@bundle_root"
    model: "@model"
    adapter: $@inferer.adapter
    method: "@method"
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
  inferer: $@inferer.adapter
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"

# For MONAI Label: the options in its client, and its reply.
displayable_configs:
  method: [vista, vista_paper, none, norm, tent, eata, come, vptta, pass, testfit, membn, smart]
  sequence_order: ""
post_transforms:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.label_app.ToReplyd

run:
  - _target_: custom_components.bundling.launch
    engine: evaluator
