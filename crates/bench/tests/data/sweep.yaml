name: stored
params:
- m: [1, 4, 16]
  n: 256
  k: 512
  dtype: [f16, affine4]
