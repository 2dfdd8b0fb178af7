# Choose the slices worth annotating, and draft their labels. It reads no label.

dataset_dir: null              # the folder of cases, or a data list; without it, generated phantoms
output_dir: null               # default: outputs/rugs_selection/<fingerprint of inputs and settings>
source_bundle: "@bundle_root"  # the bundle folder whose model is used
budget: 0.05                   # a fraction of the slices that hold brain, a count, or all
method: rugs                   # rugs, rugs_paper, rua, random, least_confidence, entropy, coreset, stdr or ugtst
earlier_selections: null       # the selection.csv of the round before, or a list of them
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
output_scheme: brats2023       # the values written in the drafts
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
earlier:
  _target_: custom_components.bundling.EarlierSelections
  cohort: "@cohort"
  earlier_selections: "@earlier_selections"
output:
  _target_: custom_components.bundling.RunFolder
  name: rugs_selection
  inputs: {model: "@model", data: "@cohort", earlier: "@earlier"}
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
  _target_: custom_components.selection.inferer.FeatureInferer

selector:
  _target_: custom_components.handlers.selector_for
  cohort: "@cohort"
  model: "@model"
  earlier: "@earlier"
  method: "@method"
  budget: "@budget"
  seed: "@seed"
results:
  _target_: custom_components.handlers.SelectionResults
  output: "@output"
  cohort: "@cohort"
  output_scheme: "@output_scheme"
  selector: "@selector"
handlers:
  - "@results"
  - _target_: custom_components.handlers.Resume
    output: "@output"
  - _target_: custom_components.handlers.Progress
    label: scoring
    unit: case
evaluator:
  _target_: custom_components.handlers.CaseEvaluator
  device: "@torch_device"
  dataset: "@dataset"
  network: $@model.network
  inferer: "@inferer"
  val_handlers: "@handlers"

# For MONAI Label: the options in its client, and its reply.
displayable_configs:
  method: [rugs, rugs_paper, rua, random, least_confidence, entropy, coreset, stdr, ugtst]
  budget: 0.05
  sequence_order: ""
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.label_app.ChooseSlicesd
      model: "@model"
      method: "@method"
      budget: "@budget"

run:
  - _target_: custom_components.bundling.launch
    engine: evaluator
