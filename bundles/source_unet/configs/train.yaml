# Train the 3-D source model. The result is a bundle folder, <output_dir>/bundle.
# This recipe needs a GPU. Without one, add the overlay cpu.yaml.

dataset_dir: null       # the folder of labelled cases; without it, generated phantoms
val_dir: null           # labelled cases for validation; default: a fifth of dataset_dir
output_dir: null        # default: outputs/source_unet/<fingerprint of inputs and settings>
source_bundle: null     # a model to fine-tune, with its own network and grid; default: fresh weights
max_epochs: 620         # passes over the cases
batch_size: 3           # cases in a step
learning_rate: 0.003    # at its peak
warm_up: 0.007          # the share of the run over which it rises
val_interval: 10        # epochs between validations
sequence_dropout: 0.13  # how often a case loses a sequence; above 0 the model declares support for that
spacing: [1, 1, 1]      # the network's grid, in mm
size: [144, 176, 144]   # its least size; with spacing null, the size that scans are resized to
amp: true               # mixed precision, on a GPU or a CPU that has bfloat16
cache_gb: 4             # memory for preprocessed cases; the rest are read each time
num_workers: 0          # processes that read those
label_scheme: null      # what label values mean; default: from dataset.json, or names and values
sequence_order: null    # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false    # also train on cases that lack one sequence
accept_cases: null      # cases to train on although their scans look wrong: names, or all
overwrite: false        # replace the results in output_dir
device: auto            # auto, cpu, cuda or cuda:N
seed: 0                 # decides every random draw

bundle_root:
  _target_: custom_components.bundling.bundle_root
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
torch_device:
  _target_: custom_components.bundling.pick_device
  device: "@device"
model:
  _target_: custom_components.bundling.model_to_train
  bundle_root: "@bundle_root"
  source_bundle: "@source_bundle"
  size: "@size"
  spacing: "@spacing"
  extra_heads: 2  # deep supervision, for a fresh DynUNet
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
  name: source_unet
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
    second_dropout: 0.23
    transplant: 0.35
    displace: 0.6
    artefacts: true
  loss: {_target_: custom_components.training.RegionLoss, smooth: 20}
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
    max_gradient_norm: 2
    averaged_batches: 60

run:
  - _target_: custom_components.bundling.launch
    engine: train#trainer
