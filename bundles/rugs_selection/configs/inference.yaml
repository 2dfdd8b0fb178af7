# Choose the slices worth annotating, and draft their labels. It reads no label.

dataset_dir: null              # the folder of cases, or a data list; without it, generated phantoms
output_dir: null               # default: a folder in outputs/rugs_selection
source_bundle: "@bundle_root"  # the model: a bundle, an nnU-Net results folder, or a list of them
nnunet_mirroring: null         # false: an nnU-Net model skips its mirror images, and is up to 8 times as fast
budget: null                   # a fraction of the slices, a count, or all; default: 0.05, or with a 3-D model one a case
round: null                    # set to the next round's number to choose more slices
method: rugs                   # rugs, rugs_paper, rua, random, least_confidence, entropy, coreset, stdr or ugtst
earlier_selections: null       # selections in other folders to keep away from
label_scheme: null             # what label values mean; default: from dataset.json, or names and values
output_scheme: brats2023       # the values written in the drafts
remove_specks: null            # false keeps the small parts that the model doubts, as the papers do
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
  nnunet_mirroring: "@nnunet_mirroring"
  bundle_root: "@bundle_root"
  device: "@device"
cohort:
  _target_: custom_components.bundling.Cohort
  dataset_dir: "@dataset_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  phantom_site: low_field
  labels: false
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
      accept_cases: "@accept_cases"
      sequence_order: "@sequence_order"
      model_copes: $@model.copes_with_missing
    - {_target_: custom_components.transforms.SimulateSited, site: "@simulate_site", seed: "@seed"}
    - {_target_: custom_components.transforms.ToNetworkGridd, grid: $@model.grid}
dataset: {_target_: monai.data.Dataset, data: $@cohort.cases, transform: "@preprocessing"}
inferer: {_target_: custom_components.selection.inferer.FeatureInferer}
earlier: {_target_: custom_components.bundling.EarlierSelections, cohort: "@cohort", earlier_selections: "@earlier_selections"}
selector:
  _target_: custom_components.handlers.selector_for
  model: "@model"
  earlier: "@earlier"
  method: "@method"
  budget: "@budget"
  seed: "@seed"
evaluator:
  _target_: custom_components.workflows.selection
  output: "@output"
  dataset: "@dataset"
  inferer: "@inferer"
  selector: "@selector"
  round: "@round"
  remove_specks: "@remove_specks"
  output_scheme: "@output_scheme"
run: [{_target_: custom_components.bundling.launch, engine: evaluator}]

# For MONAI Label: the options in its client, and its reply.
displayable_configs:
  method: [rugs, rugs_paper, rua, random, least_confidence, entropy, coreset, stdr, ugtst]
  budget: "0.05"  # text, since Slicer would send a number as a float
  sequence_order: ""
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - _target_: custom_components.label_app.ChooseSlicesd
      model: "@model"
      method: "@method"
      budget: "@budget"
      remove_specks: "@remove_specks"
