# Adapt SFADA-Net to a site by Mean Teacher, on its annotated slices. The result is <output_dir>/bundle.

dataset_dir: null              # the site's scans; without it, generated phantoms
output_dir: null               # default: a folder in outputs/sfada_net
source_bundle: "@bundle_root"  # the bundle folder whose model is used
selection: null                # selection.csv from rugs_selection, or a list with one for each round
annotations_dir: null          # the corrected drafts (a folder for each round); labelled cases simulate the annotator
max_iterations: 600            # the paper has 20000
unsupervised_weight: 1         # of the loss on unlabelled slices; 0 is plain fine-tuning
learning_rate: 0.001           # at the start
amp: true                      # mixed precision, on a GPU
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
sequence_order: null           # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false           # segment a case that lacks one sequence, if the model copes
accept_cases: null             # cases to flag, not refuse, if their scans look wrong: names, or all
simulate_site: null            # for experiments: shift the scans first, as at low_field, thick, noisy, ...
overwrite: false               # start afresh in output_dir; files that you edited or added are kept
device: auto                   # auto, cpu, cuda or cuda:N
seed: 0                        # decides every random draw

bundle_root:
  _target_: custom_components.bundling.bundle_root
network_def:
  _target_: custom_components.networks.SFADANet
  in_channels: 4
  out_channels: 4
  width: 12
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
      model_copes: $@model.copes_with_missing
    - _target_: custom_components.transforms.SimulateSited
      site: "@simulate_site"
      seed: "@seed"
    - _target_: custom_components.transforms.ToNetworkGridd
      grid: $@model.grid
slices:
  _target_: custom_components.training.SiteSlices
  data: $@cohort.cases
  transform: "@preprocessing"
  grid: $@model.grid
  annotations: "@annotations"
  seed: "@seed"
network: $@model.network
optimizer:
  _target_: torch.optim.SGD
  params: $@network.parameters()
  lr: "@learning_rate"
  momentum: 0.95
  nesterov: true
  weight_decay: 0.00003
curves:
  _target_: custom_components.handlers.Curves
  output: "@output"
handlers:
  - _target_: custom_components.handlers.Reseed
    seed: "@seed"
  - _target_: custom_components.handlers.PolynomialDecay
    optimizer: "@optimizer"
  - "@curves"
  - _target_: custom_components.handlers.Resume
    output: "@output"
    parts: {network: "@network", optimizer: "@optimizer", curves: "@curves"}
  - _target_: custom_components.handlers.AdaptationResults
    output: "@output"
    bundle_root: "@bundle_root"
    model: "@model"
    cohort: "@cohort"
    annotations: "@annotations"
    curves: "@curves"
  - _target_: custom_components.handlers.Progress
    label: adapting
    unit: step
trainer:
  _target_: custom_components.training.MeanTeacher
  device: "@torch_device"
  network: "@network"
  optimizer: "@optimizer"
  slices: "@slices"
  max_iterations: "@max_iterations"
  pixel_mm: $@model.voxel_mm
  unsupervised_weight: "@unsupervised_weight"
  amp: "@amp"
  handlers: "@handlers"

run:
  - _target_: custom_components.bundling.launch
    engine: trainer
