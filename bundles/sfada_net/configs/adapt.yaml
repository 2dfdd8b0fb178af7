# Adapt SFADA-Net to a site by Mean Teacher, on its annotated slices. The result is <output_dir>/bundle.

dataset_dir: null              # the site's scans; without it, generated phantoms
output_dir: null               # default: a folder in outputs/sfada_net
source_bundle: "@bundle_root"  # the bundle folder whose model is used
selection: null                # selection.csv from rugs_selection, or a list of them
annotations_dir: null          # the corrected drafts; labelled cases simulate the annotator
method: null                   # default: Mean Teacher; to compare: urpc, abd, or dpl and upl, which use no labels
max_iterations: 600            # the paper has 20000
unsupervised_weight: 1         # of the loss on unlabelled slices; 0 is plain fine-tuning
learning_rate: 0.001           # at the start
verdict: true                  # check on held-out cases, and keep the better model; false is as published
amp: true                      # mixed precision, on a GPU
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
  labels: false
annotations:
  _target_: custom_components.bundling.load_annotations
  cohort: "@cohort"
  selection: "@selection"
  annotations_dir: "@annotations_dir"
  label_scheme: "@label_scheme"
  seed: "@seed"
  method: "@method"
output:
  _target_: custom_components.bundling.RunFolder
  name: sfada_net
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
network: $@model.network
optimizer:
  _target_: torch.optim.SGD
  params: $@network.parameters()
  lr: "@learning_rate"
  momentum: 0.95
  nesterov: true
  weight_decay: 0.00003
trainer:
  _target_: custom_components.workflows.mean_teacher
  output: "@output"
  dataset: "@dataset"
  template: "@bundle_root"
  method: "@method"
  max_iterations: "@max_iterations"
  seed: "@seed"
  train_handlers: "@handlers"
  optimizer: "@optimizer"
  unsupervised_weight: "@unsupervised_weight"
  hold_out: "@verdict"
  amp: "@amp"
run: [{_target_: custom_components.bundling.launch, engine: trainer}]
