# From DICOM or raw NIfTI to registered, skull-stripped cases. Run it again to take in new scans, or your corrections
# in series.csv. The other bundles take output_dir as their dataset_dir.

dataset_dir: null     # a folder or zip of DICOM, or raw NIfTI cases; without it, a generated head
output_dir: null      # default: a folder in outputs/scan_preparation
label_scheme: null    # what label values mean; default: from dataset.json, or names and values
sequence_order: null  # the sequences in 4-D or _0000 files, such as T1,T1c,T2,FLAIR
allow_missing: false  # prepare a case that lacks one sequence
redo: false           # prepare every case again
device: auto          # auto or cpu; preparation uses no GPU
seed: 0               # decides every random draw

output:
  _target_: custom_components.workflows.ScanPreparation
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  label_scheme: "@label_scheme"
  sequence_order: "@sequence_order"
  allow_missing: "@allow_missing"
  redo: "@redo"
  device: "@device"
run: [{_target_: custom_components.bundling.launch, engine: output}]
