# Train SFADA-Net on axial slices. The result is a bundle folder, <output_dir>/bundle.

dataset_dir: null      # the folder of labelled cases; without it, generated phantoms
val_dir: null          # labelled cases for validation; default: a fifth of dataset_dir
output_dir: null       # default: outputs/sfada_net/<fingerprint of inputs and settings>
source_bundle: null    # a model to fine-tune, with its own network and grid; default: fresh weights
max_epochs: 300        # passes over the cases
batch_size: 2          # cases in a step
slices_per_case: 8     # slices drawn from each
learning_rate: 0.002   # at its peak
warm_up: 0.02          # the share of the run over which it rises
val_interval: 10       # epochs between validations
sequence_dropout: 0.1  # how often a case loses one sequence; above 0 the model declares support for that
spacing: [2, 2, null]  # the network's grid, in mm; null keeps the scan's own slices
size: [80, 96, 1]      # the least size of a slice
amp: true              # mixed precision, on a GPU
cache_gb: 4            # memory for preprocessed cases; the rest are read each time
num_workers: 0         # processes that read those
label_scheme: null     # what label values mean; default: from dataset.json, or names and values
sequence_order: null   # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false   # also train on cases that lack one sequence
simulate_site: null    # for experiments: shift the scans first, as at low_field, thick, noisy, ...
accept_cases: null     # cases to train on although their scans look wrong: names, or all
overwrite: false       # replace the results in output_dir
device: auto           # auto, cpu, cuda or cuda:N
seed: 0                # decides every random draw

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
  _target_: custom_components.bundling.model_to_train
  bundle_root: "@bundle_root"
  source_bundle: "@source_bundle"
  size: "@size"
  spacing: "@spacing"
  device: "@torch_device"
network: $@model.network
cohort:
  _target_: custom_components.bundling.TrainingCohort
  dataset_dir: "@dataset_dir"
  val_dir: "@val_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  seed: "@seed"
output:
  _target_: custom_components.bundling.RunFolder
  name: sfada_net
  inputs: {model: "@model", data: "@cohort"}
  output_dir: "@output_dir"
  overwrite: "@overwrite"

optimizer:
  _target_: torch.optim.AdamW
  params: $@network.parameters()
  lr: "@learning_rate"
  weight_decay: 0.05

train:
  preprocessing:
    _target_: monai.transforms.Compose
    transforms:
      - _target_: custom_components.transforms.LoadCased
        allow_missing: "@allow_missing"
        accept_cases: "@accept_cases"
      - {_target_: custom_components.transforms.SimulateSited, site: "@simulate_site", seed: "@seed"}
      - {_target_: custom_components.transforms.ToNetworkGridd, grid: $@model.grid}
      - {_target_: custom_components.transforms.ToExampled}
  dataset:
    _target_: custom_components.training.Examples
    data: $@cohort.training
    transform: "@train#preprocessing"
    cache_gb: "@cache_gb"
  augmentation:
    _target_: custom_components.training.AugmentedBatch
    grid: $@model.grid
    sequence_dropout: "@sequence_dropout"
    slices_per_case: "@slices_per_case"
  loss: {_target_: custom_components.training.ClassLoss}
  inferer: {_target_: monai.inferers.SimpleInferer}
  handlers: []  # your own, such as MONAI's
  trainer:
    _target_: custom_components.workflows.train.source_trainer
    bundle_root: "@bundle_root"
    model: "@model"
    cohort: "@cohort"
    output: "@output"
    dataset: "@train#dataset"
    augmentation: "@train#augmentation"
    optimizer: "@optimizer"
    loss: "@train#loss"
    inferer: "@train#inferer"
    train_handlers: "@train#handlers"
    max_epochs: "@max_epochs"
    batch_size: "@batch_size"
    warm_up: "@warm_up"
    val_interval: "@val_interval"
    amp: "@amp"
    num_workers: "@num_workers"
    seed: "@seed"

run:
  - _target_: custom_components.bundling.launch
    engine: train#trainer
