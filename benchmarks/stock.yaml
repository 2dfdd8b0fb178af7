# The shipped network in a stock MONAI pipeline, on the whole brain at 1 mm: what `source_unet` is timed against.

dataset_dir: null
output_dir: null
weights: null
num_workers: 1
imports:
  - $import pathlib
network:
  _target_: DynUNet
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
spatial:
  _target_: Compose
  transforms:
    - {_target_: LoadImaged, keys: image, ensure_channel_first: true}
    - {_target_: Orientationd, keys: image, axcodes: RAS, labels: null}
    - {_target_: CropForegroundd, keys: image, source_key: image}
    - {_target_: Spacingd, keys: image, pixdim: [1, 1, 1], dtype: $torch.float32}
    - {_target_: SpatialPadd, keys: image, spatial_size: [144, 176, 144]}
    - {_target_: DivisiblePadd, keys: image, k: 16}
normalise:
  _target_: NormalizeIntensity
  nonzero: true
  channel_wise: true
dataset:
  _target_: Dataset
  data: "$[{'image': [next(case.glob(f'*-{name}.nii.gz')) for name in ('t1n', 't1c', 't2w', 't2f')]} for case in sorted(pathlib.Path(@dataset_dir).iterdir())]"
  transform: "@spatial"
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: Activationsd, keys: pred, sigmoid: true}
    - {_target_: Invertd, keys: pred, transform: "@spatial", orig_keys: image, nearest_interp: false}
    - {_target_: AsDiscreted, keys: pred, threshold: 0.5}
    - {_target_: Lambdad, keys: pred, func: "$lambda x: torch.where(x[:1] > 0, 3, torch.where(x[1:2] > 0, 1, 2 * x[2:]))"}
    - {_target_: SaveImaged, keys: pred, output_dir: "@output_dir", output_dtype: uint8, resample: false, print_log: false}
run:
  - $@network.eval().requires_grad_(False).load_state_dict(torch.load(@weights, weights_only=True))
  - "$[@postprocessing({'image': item['image'], 'pred': @network(@normalise(item['image'].clone())[None])[0]}) and None for item in torch.utils.data.DataLoader(@dataset, None, num_workers=@num_workers, collate_fn=dict)]"
